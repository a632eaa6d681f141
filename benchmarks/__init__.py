"""`make bench`: upstream's TypeScript stack and ours, side by side. docs/performance.md gives the method."""

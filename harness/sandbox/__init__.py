"""What the harness needs of a sandbox, and what it puts into one."""

"""The transcript format, and reading what a transcript says."""

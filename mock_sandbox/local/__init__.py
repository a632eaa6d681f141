"""`LocalSandbox` and its handles: the side that runs in the caller's program."""

"""`LocalSandbox` and its handles: the side that runs in the user's program."""

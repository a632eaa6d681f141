"""The part of the Deep Agents adapter that runs in the sandbox."""

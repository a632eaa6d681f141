"""Our host seen from a bridge: a played bridge for a real `HarnessAgent`, and what the host must make of it."""

"""One turn: its plan, its state machine, the driver that does its I/O, and the reader that a call gets."""

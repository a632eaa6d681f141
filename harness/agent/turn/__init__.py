"""One turn: its plan, its life cycle, the machine that makes its parts, the driver of its I/O, and a call's reader."""

"""Tells networks apart. A supervisor's socket is reachable from every namespace, but its ports and egress are not."""

import os


def network_namespace() -> int | None:
    """The number of this process's network namespace, or None on a system that has none.

    No other namespace gets the number for as long as a process, such as a supervisor, is in this one.
    """
    try:
        return os.stat("/proc/self/ns/net").st_ino
    except OSError:
        return None

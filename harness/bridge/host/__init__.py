"""The host's end of the bridge link: launching, the reconnecting channel, and recovery."""

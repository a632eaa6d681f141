"""The named differences between our bridges and the recordings, and how each corrects a recording.

A correction starts from what the host, agent or model did, and touches a frame only where it shows upstream's known
behaviour. So a recording that is wrong in any other way stays wrong, and fails.
"""

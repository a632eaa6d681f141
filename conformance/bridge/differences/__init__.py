"""The named differences between our bridges and the recordings, and how each corrects a recording.

A correction works from the recording alone: from what its host, agent or model did. It touches a frame only where that
shows upstream's known behaviour, so a recording that is wrong in any other way stays wrong, and fails. What the
recording cannot tell is waived with a pattern, and never worked out as our bridge would.

The docstring of each correction says what our bridge does, and is its row in docs/conformance.md.
"""

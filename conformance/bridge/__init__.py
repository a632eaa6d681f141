"""`harness conformance` and `harness record`: transcripts of the bridge protocol, and its rules."""

"""The bridge protocol's rules as cases. docs/bridge-protocol.md explains each id."""

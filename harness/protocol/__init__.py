"""The wire protocol between host and bridge: types and pure functions, with no I/O."""

"""The model APIs that the server speaks, one module each."""

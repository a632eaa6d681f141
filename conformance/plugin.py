"""The pytest plugin. Every pytest run imports it, so it imports nothing heavy until a fixture or case needs it."""

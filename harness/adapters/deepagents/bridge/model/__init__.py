"""Calls to the model. What is particular to Anthropic's API stays in here."""

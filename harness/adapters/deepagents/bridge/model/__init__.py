"""Calls to the model."""

"""Callbacks, diagnostics and traces."""

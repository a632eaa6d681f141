"""Starts a bridge or a host, and plays the parties around it."""

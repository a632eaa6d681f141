"""Starts a bridge or a host, and stands in for the parties around it."""

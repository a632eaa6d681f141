"""Helpers that the packages share. None is public."""

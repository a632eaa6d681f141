"""Replays a transcript from each end."""

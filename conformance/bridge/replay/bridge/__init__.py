"""Plays a transcript to a live bridge, and judges the bridge."""

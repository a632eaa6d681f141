"""Plays a transcript to a real `HarnessAgent`, and judges the host."""

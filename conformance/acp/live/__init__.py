"""Runs an agent: its sandbox, its scripted model, the client that talks to it, and what scenarios work with."""

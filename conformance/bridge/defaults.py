"""What the suite and its command both need to know. This module imports nothing, so the command starts quickly."""

DEADLINE_SECONDS = 20.0
"""How long a party may stay silent before its case fails."""

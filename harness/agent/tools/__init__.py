"""Host tools, and which tools a turn has."""

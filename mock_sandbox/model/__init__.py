"""A model server that follows a script, so that agents run offline and do the same thing every time."""

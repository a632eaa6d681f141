"""Calls to the model. What is particular to one API is in its package, which is imported only if it is used."""

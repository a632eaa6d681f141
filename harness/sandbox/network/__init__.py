"""Network policies and request transformations, as data and pure functions."""

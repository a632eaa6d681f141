import pytest


def soak(*values):
    """A case of `parametrize` for which CI has no time. Another case of the same test runs there."""
    return pytest.param(*values, marks=pytest.mark.soak)

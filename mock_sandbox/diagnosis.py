"""One line of `harness doctor`."""

from typing import NamedTuple


class Diagnosis(NamedTuple):
    """What was tried, whether it works, and the details or the remedy. No secret is in it."""

    subject: str
    works: bool
    detail: str
    is_essential: bool = True
    """False if plain sandboxes run without it."""

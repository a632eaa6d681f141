"""Where the bundled data lies: inside the package in a wheel, and beside it in a checkout."""

from pathlib import Path

_IN_WHEEL = Path(__file__).with_name("_fixtures")

FIXTURES = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[1] / "fixtures"

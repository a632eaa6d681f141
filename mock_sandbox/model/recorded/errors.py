"""The errors of recording and replaying."""

from harness.errors import HarnessError


class CassetteError(HarnessError):
    """A cassette cannot be read or written, or a recording has failed."""


class CassetteMismatchError(CassetteError):
    """A run left the recording: it sent a request that is not in the cassette, or never asked for a reply that is."""

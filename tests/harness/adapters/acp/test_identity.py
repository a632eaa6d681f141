import pytest

from harness.adapters import ACP
from harness.adapters.acp.identity import Identity

# How the two hashes begin in the states that release 0.1.0 saved. With other ones, those states no longer resume.
SAVED_HASHES = {
    "claude": ("050e00eb77030eaa", "523a3dc712346df4"),
    "codex": ("0e5b0d37415ef868", "3a025fe2fdb6cca6"),
    "cursor": ("4e0a47a9098115f8", "3fc7549359986c1c"),
    "deepagents-acp": ("e658f7a2101d9efb", "3fc7549359986c1c"),
    "gemini": ("5c4875bf4804ad8e", "314ea7088f06cf2d"),
    "grok": ("1ba24a7ac45299e7", "86f52385759f0cd4"),
    "opencode": ("b216c2a1164e6539", "4d14369c0bfcbc66"),
}


@pytest.mark.parametrize("name", SAVED_HASHES)
def test_a_bundled_profile_keeps_the_hashes_of_its_saved_states(name):
    identity = Identity(ACP.from_profile(name).settings, None)
    assert (identity.implementation[:16], identity.configuration[:16]) == SAVED_HASHES[name]

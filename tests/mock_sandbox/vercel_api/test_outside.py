"""Which connections skip the user's proxy."""

import pytest

from mock_sandbox.vercel_api.outside import Outside


@pytest.mark.parametrize(
    ("no_proxy", "expected"),
    [
        ("", False),
        ("*", True),
        ("api.example.test", True),
        ("other.test, .EXAMPLE.test", True),
        ("example.test:443", True),
        ("example.test:8443", False),
        ("ample.test", False),
        (".", False),
    ],
)
def test_no_proxy_names_a_host_or_its_domain(no_proxy, expected):
    assert Outside({"NO_PROXY": no_proxy}).bypasses_proxy("api.example.test", 443) is expected

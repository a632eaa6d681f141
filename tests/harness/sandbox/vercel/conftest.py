import pytest

pytest.register_assert_rewrite("tests.support.contract")

from tests.support.vercel_fixtures import api, client, echo_url, engine, loopback_only, routes  # noqa: E402, F401

import re
from unittest.mock import create_autospec

import pytest

from harness.errors import CapabilityUnsupportedError, SettingsError
from harness.sandbox.contract import NetworkSandbox, Sandbox
from harness.sandbox.credentials import admit_credentials, credential_transformation, find_gateway

PLACEHOLDER = re.compile(r"aisdkhc_[A-Za-z0-9_-]{43}")
REAL = {"KEY": "real-secret", "UNSET": ""}


@pytest.fixture
def swapping():
    sandbox = create_autospec(NetworkSandbox, instance=True)
    sandbox.transforms_requests = True
    return sandbox


@pytest.fixture
def basic():
    return create_autospec(Sandbox, instance=True)


def broker_at(url):
    def brokering(*, env, sandbox_env):
        real, held = {"x-key": env["KEY"]}, {"x-key": sandbox_env["KEY"]}
        return [credential_transformation(match_url=url, match_headers=held, transform_headers=real)]

    return brokering


HTTPS = broker_at("https://api.example.com:8443/v1/")


async def test_a_sandbox_that_can_swap_gets_a_placeholder_even_with_consent(swapping):
    admitted = await admit_credentials(swapping, REAL, brokering=HTTPS, forward_credentials=True)
    assert admitted.env == admitted.placeholders == {"KEY": admitted.env["KEY"]}
    assert PLACEHOLDER.fullmatch(admitted.env["KEY"])
    [rule] = swapping.add_request_transformations.await_args.args[0]
    assert rule.to_wire() == {
        "match": {
            "host": "api.example.com",
            "port": 8443,
            "path": {"startsWith": "/v1"},
            "wholeSegments": True,
            "headers": [{"key": {"exact": "x-key"}, "value": {"exact": admitted.env["KEY"]}}],
        },
        "transform": {"headers": {"x-key": "real-secret"}},
    }
    assert "real-secret" not in repr((rule, admitted))


async def test_saved_placeholders_are_reused_and_their_rules_installed_again(swapping):
    first = await admit_credentials(swapping, REAL, brokering=HTTPS)
    second = await admit_credentials(swapping, REAL | {"NEW": "other"}, brokering=HTTPS, saved=first.placeholders)
    assert second.env["KEY"] == first.env["KEY"] != second.env["NEW"]
    assert swapping.add_request_transformations.await_count == 2


async def test_the_hook_and_the_environment_see_only_the_placeholder_when_brokering(swapping):
    async def forwarding(*, credential, environment_variable_name):
        return f"{environment_variable_name}:{credential}"

    admitted = await admit_credentials(
        swapping, REAL, brokering=HTTPS, forwarding=forwarding, environment=lambda held: {"KEY": f"<{held['KEY']}>"}
    )
    assert re.fullmatch(f"<KEY:{PLACEHOLDER.pattern}>", admitted.env["KEY"])


@pytest.mark.parametrize(
    ("kind", "brokering", "cause"),
    [
        ("basic", HTTPS, "cannot swap"),
        ("swapping", None, "no credential_brokering"),
        ("swapping", broker_at("http://api.example.com"), "plain HTTP"),
    ],
)
async def test_a_real_value_enters_only_by_consent(request, kind, brokering, cause):
    sandbox = request.getfixturevalue(kind)
    with pytest.raises(CapabilityUnsupportedError, match=f"KEY.*{cause}.*forward_credentials=True") as refusal:
        await admit_credentials(sandbox, REAL, brokering=brokering)
    assert "real-secret" not in str(refusal.value)
    admitted = await admit_credentials(sandbox, REAL, brokering=brokering, forward_credentials=True)
    assert (admitted.env, admitted.placeholders) == ({"KEY": "real-secret"}, None)


async def test_a_hook_needs_no_consent_unless_its_result_holds_the_real_value(basic):
    admitted = await admit_credentials(basic, REAL, brokering=HTTPS, forwarding=lambda **_: "short-lived")
    assert admitted.env == {"KEY": "short-lived"}
    with pytest.raises(CapabilityUnsupportedError):
        await admit_credentials(basic, REAL, brokering=HTTPS, forwarding=lambda credential, **_: f"x-{credential}")
    with pytest.raises(SettingsError, match="must return a string"):
        await admit_credentials(basic, REAL, brokering=HTTPS, forwarding=lambda **_: None)


async def test_no_credential_needs_no_consent(basic):
    assert (await admit_credentials(basic, {"UNSET": ""}, brokering=None)).env == {}


@pytest.mark.parametrize("url", ["api.example.com", "https://", "https://api.example.com:port"])
def test_a_bad_base_url_is_refused(url):
    with pytest.raises(SettingsError, match="base URL"):
        credential_transformation(match_url=url, match_headers={}, transform_headers={})


def test_the_gateway_is_found_by_its_first_key_that_is_set(monkeypatch):
    assert find_gateway("auto") is None
    with pytest.raises(SettingsError, match="AI_GATEWAY_API_KEY"):
        find_gateway("ai-gateway")
    monkeypatch.setenv("AI_GATEWAY_API_KEY", "")
    monkeypatch.setenv("VERCEL_OIDC_TOKEN", "oidc")
    gateway = find_gateway("auto")
    assert (gateway.key, gateway.base_url) == ("oidc", "https://ai-gateway.vercel.sh")
    assert find_gateway("anthropic") is None
    assert find_gateway({}) is None
    assert find_gateway({"AI_GATEWAY_API_KEY": "mapped"}).key == "mapped"

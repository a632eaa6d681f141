"""The pure part: patterns, validation, matchers and access."""

from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.errors import SettingsError
from harness.sandbox.network.access import NetworkAccess
from harness.sandbox.network.patterns import host_matches
from harness.sandbox.network.policy import parse_policy, parse_transformations
from harness.sandbox.network.rules import Request, first_match
from mock_sandbox.gateway import Routes, policy_for
from tests.support.gateway import swap


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        ("API.Example.com.", ["api.example.com"], ["example.com", "x.api.example.com", "apixexample.com"]),
        ("*.a.com", ["x.a.com", "x.y.a.com"], ["a.com", "xa.com", "x.a.com.evil.org"]),
        ("*a.com", ["a.com", "xa.com"], ["a.org"]),
        ("www.*.com", ["www.a.com"], ["www.com", "www.a.b.com"]),
        ("*.0.0.1", ["a.0.0.1"], ["127.0.0.1"]),
        ("*", ["a.com", "11.0.0.1"], []),
    ],
)
def test_host_patterns(pattern, matching, other):
    assert [host for host in matching + other if host_matches(pattern, host)] == matching


@pytest.mark.parametrize(
    ("policy", "complaint"),
    [
        ({"mode": "custom"}, "needs allowed_hosts or allowed_cidrs"),
        ({"mode": "allow-all", "deniedCIDRs": ["11.0.0.0/8"]}, "takes no lists"),
        ({"mode": "custom", "allowedHosts": ["https://a.com"]}, "no scheme, port or path"),
        ({"mode": "custom", "allowedHosts": ["api*.a.com"]}, "not a host pattern"),
        ({"mode": "custom", "allowedCIDRs": ["11.0.0.0/40"]}, "11.0.0.0/40"),
        ({"mode": "custom", "allowedHost": []}, "did you mean 'allowedHosts'"),
        ("routes", "'routes-only'"),
    ],
)
def test_a_bad_policy_is_refused_with_the_cause(policy, complaint):
    with pytest.raises(SettingsError, match=complaint):
        policy_for(policy, [])


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        (swap("a.com", {"x-key": "hunter2\r\nx-evil: 1"}), "line break"),
        (swap("a.com", {"x-key": "hunter2\n"}), "line break"),
        (swap("a.com", {"x-key: hunter2": ""}), "header name"),
        (swap("a.com", {"Content-Length": "1"}), "frames the message"),
        (swap("https://me:hunter2@a.com"), "not a host pattern"),
        (swap("a.com", path={"regex": "(?=hunter2)"}), "not an RE2"),
        (swap("a.com", path={"regex": "(hunter2"}), "not an RE2"),
        (swap("a.com", path={"exact": "/", "startsWith": "/"}), "exactly one"),
        (swap("a.com", wholeSegments=True), "needs a path"),
    ],
)
def test_a_bad_rule_is_refused_without_its_secret(rule, complaint):
    with pytest.raises(SettingsError, match=complaint) as caught:
        parse_transformations([rule])
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("target", ["127.0.0.1:8000", "http://me:hunter2@localhost", "http://localhost:x", 8000])
def test_a_bad_route_is_refused(target):
    with pytest.raises(SettingsError, match=r"route for 'a\.com'") as caught:
        Routes({"a.com": target})
    assert "hunter2" not in str(caught.value)


def test_a_rule_prints_without_its_values():
    assert "real-key" not in repr(parse_transformations([swap("a.com")]))


def claims(match, target="/", *, method="GET", headers=(), port=443, host_header="a.com"):
    request = Request("a.com", port, method, target, [("Host", host_header), *headers])
    return first_match(parse_transformations([swap("a.com", **match)]), request) is not None


@pytest.mark.parametrize(
    ("match", "matching", "other"),
    [
        ({"path": {"exact": "/v1"}}, ["/v1", "/v1?x=1"], ["/v1/", "/V1"]),
        (
            {"path": {"startsWith": "/v1"}},
            ["/v1/a", "/v1x", "/v1/a..b"],
            ["/", "/v1/../b", "/v1/%2e%2E/b", "/v1/..%2fb"],
        ),
        ({"path": {"startsWith": "/v1/"}, "wholeSegments": True}, ["/v1", "/v1/a", "/v1?a"], ["/v1x", "/v"]),
        ({"path": {"regex": r"v\d"}}, ["/api/v2/x"], ["/api?v2"]),
        (
            {"queryString": [{"key": {"exact": "a"}, "value": {"exact": "x y"}}, {"key": {"exact": "b"}}]},
            ["/?a=1&a=x%20y&b", "/?b=2&a=x+y"],
            ["/?a=x+y", "/?A=x+y&b", "/?a=1&b=x+y"],
        ),
    ],
)
def test_target_matchers(match, matching, other):
    assert [target for target in matching + other if claims(match, target)] == matching


@pytest.mark.parametrize("key", [{"exact": "X-Key"}, {"startsWith": "X-K"}, {"regex": "^X-KEY$"}])
def test_header_names_ignore_case_and_values_do_not(key):
    match = {"headers": [{"key": key, "value": {"exact": "Abc"}}]}
    assert claims(match, headers=[("x-key", "other"), ("x-key", "Abc")])
    assert not claims(match, headers=[("x-key", "abc"), ("other", "Abc")])


def test_method_and_port_must_hold_too():
    match = {"method": ["GET", "POST"], "port": 8443}
    assert claims(match, method="POST", port=8443, host_header="A.com:8443")
    assert not claims(match, method="PUT", port=8443)
    assert not claims(match, port=443, host_header="a.com:8443")


def test_a_regex_that_would_backtrack_for_ever_answers():
    assert not claims({"path": {"regex": "^/(a+)+$"}}, "/" + "a" * 100_000 + "!")


@given(st.text(), st.text())
def test_any_request_can_be_matched_and_only_its_own_host_is_claimed(target, value):
    match = {"path": {"regex": ""}, "queryString": [], "headers": [{"value": {"regex": ".*"}}]}
    assert not claims(match, target, headers=[("x", value)], host_header=f"{value}.evil.org")
    assert claims(match, f"/?{target}", headers=[("x", value)])


PRIVATE = [
    *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.17.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "224.0.0.1"),
    *(
        "::1",
        "::",
        "fe80::1",
        "fd00::1",
        "fec0::1",
        "::ffff:127.0.0.1",
        "::127.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
    ),
]


def refusal(policy, host, address):
    access = NetworkAccess(parse_policy(policy))
    return access.judge_name(host).refusal or access.judge_address(host, ip_address(address)).refusal


@pytest.mark.parametrize("address", PRIVATE)
def test_a_private_address_needs_a_range_or_the_exact_name(address):
    assert "not a public address" in refusal({"mode": "allow-all"}, "a.com", address)
    assert "not a public address" in refusal({"mode": "custom", "allowedHosts": ["*.com"]}, "a.com", address)
    assert not refusal({"mode": "custom", "allowedHosts": ["*.com", "A.com"]}, "a.com", address)
    assert not refusal({"mode": "custom", "allowedCIDRs": [address]}, "a.com", address)


@pytest.mark.parametrize("address", ["11.0.0.1", "::ffff:11.0.0.1", "64:ff9b::b00:1"])
def test_a_denied_range_beats_every_allowance(address):
    policy = {"mode": "custom", "allowedHosts": ["a.com"], "allowedCIDRs": ["0.0.0.0/0", "::/0"]}
    assert not refusal({"mode": "allow-all"}, "a.com", address)
    assert "11.0.0.0/8" in refusal(policy | {"deniedCIDRs": ["11.0.0.0/8"]}, "a.com", address)

"""What the proxy variables mean, however they are written."""

import pytest

from harness.errors import SettingsError
from harness.sandbox.network.host_proxy import ProxyError, ProxySettings


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("http://proxy.test:3128", "http://proxy.test:3128"),
        ("proxy.test:3128", "http://proxy.test:3128"),
        (' "HTTP://Proxy.test:3128/"\r\n', "http://proxy.test:3128"),
        ("proxy.test", "http://proxy.test:80"),
        ("https://[::1]", "https://[::1]:443"),
        ("me:secret@proxy.test:1", "http://me:secret@proxy.test:1"),
        ("http://me:p%40ss%2F@proxy.test:1", "http://me:p%40ss%2F@proxy.test:1"),
        ("http://me:p@s/s#?:%@proxy.test:1", "http://me:p%40s%2Fs%23%3F%3A%25@proxy.test:1"),
        ("http://CORP\\me:pä ss@proxy.test:1", "http://CORP%5Cme:p%C3%A4%20ss@proxy.test:1"),
    ],
)
def test_a_careless_url_is_understood(value, url):
    assert ProxySettings({"HTTPS_PROXY": value}).server().url == url


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("socks5h://me:hunter22@proxy.test:1080", "socks5h proxy.*unset HTTPS_PROXY"),
        ("ftp://me:hunter22@proxy.test", "Write it as"),
        ("http://me:hunter22", "Write it as"),
        ("http://me:hunter22@", "Write it as"),
        ("http://me:hunter22@proxy.test:99999", "Write it as"),
        ("http://me:hunter22@pro xy.test", "Write it as"),
        ("http:/proxy.test:3128", "Write it as"),
        ("http://[::1", "Write it as"),
    ],
)
def test_a_url_that_cannot_be_used_stops_only_the_traffic_that_needs_it(value, cause):
    settings = ProxySettings({"HTTPS_PROXY": value})
    assert settings.server_for("localhost", 443) is None
    with pytest.raises(ProxyError, match=cause) as raised:
        settings.server_for("api.example.test", 443)
    assert "hunter22" not in str(raised.value)
    with pytest.raises(SettingsError, match=cause):
        settings.variables()


def test_lower_case_wins_and_all_proxy_fills_in():
    env = {"https_proxy": "a.test:1", "HTTPS_PROXY": "b.test:1", "http_proxy": "", "ALL_PROXY": "c.test:1"}
    assert str(ProxySettings(env).server()) == "the proxy at a.test:1 (https_proxy)"
    assert str(ProxySettings(env).server(plain_http=True)) == "the proxy at c.test:1 (ALL_PROXY)"
    assert ProxySettings({"HTTPS_PROXY": "b.test:1"}).server(plain_http=True) is None


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("", "api.example.test", False),
        ("*", "api.example.test", True),
        ("other.test,*", "11.0.0.1", True),
        ("api.example.test", "api.example.test", True),
        ("other.test, .EXAMPLE.test", "api.example.test", True),
        ("other.test;*.example.test", "api.example.test", True),
        ("https://example.test/", "api.example.test", True),
        ("example.test:443", "api.example.test", True),
        ("example.test:8443", "api.example.test", False),
        ("ample.test", "api.example.test", False),
        (".", "api.example.test", False),
        ("11.0.0.0/8", "11.0.0.1", True),
        ("0.1,12.0.0.0/8", "11.0.0.1", False),
        ("[2600::1]:443", "2600::1", True),
        ("2600::1", "2600::1", True),
        *(("", local, True) for local in ("localhost", "a.localhost", "127.0.0.2", "::1", "10.0.0.5", "box.local")),
    ],
)
def test_which_hosts_skip_the_proxy(no_proxy, host, is_direct):
    settings = ProxySettings({"HTTPS_PROXY": "proxy.test:1", "NO_PROXY": no_proxy})
    assert (settings.server_for(host, 443) is None) is is_direct


def test_another_program_gets_well_formed_variables_in_both_cases():
    variables = ProxySettings({"HTTP_PROXY": "me:p@ss@proxy.test:1", "no_proxy": "a.test b.test"}).variables()
    assert variables == {
        **dict.fromkeys(("http_proxy", "HTTP_PROXY"), "http://me:p%40ss@proxy.test:1"),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), "localhost,127.0.0.1,::1,a.test,b.test"),
    }
    assert ProxySettings({"HTTP_PROXY": "proxy.test:1", "NO_PROXY": "*"}).variables() == {}


def test_the_password_is_hidden_in_each_spelling():
    settings = ProxySettings({"HTTPS_PROXY": "me:open/se@same@proxy.test:1"})
    server = settings.server()
    text = settings.hide(f"me:open/se@same@proxy.test {server.url} open/se@same {server.token} {server!r}")
    assert ("same" in text, server.token in text, text.count("proxy.test")) == (False, False, 3)


def test_a_password_that_is_not_utf8_is_sent_as_it_is_and_hidden():
    settings = ProxySettings({"HTTPS_PROXY": b"me:s\xe9same-4711@proxy.test:1".decode(errors="surrogateescape")})
    assert settings.hide("at me:s%E9same-4711@proxy.test") == "at proxy.test"
    assert settings.server().login == (b"me", b"s\xe9same-4711")

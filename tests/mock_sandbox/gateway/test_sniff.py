import ssl
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.sandbox.network.patterns import is_host
from mock_sandbox.gateway.sniff import OPENING_BYTES, OTHER, Greeting, sniff


def client_hello(name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def record(payload):
    return b"\x16\x03\x01" + len(payload).to_bytes(2) + payload


HELLO = client_hello("API.example.com")


def test_the_name_is_read_once_the_hello_is_whole():
    assert {sniff(HELLO[:size]) for size in range(len(HELLO))} == {None}
    assert sniff(HELLO + b"early data") == Greeting("tls", "api.example.com")


def test_a_hello_may_name_no_server():
    assert sniff(client_hello(None)) == Greeting("tls")


@given(st.sets(st.integers(1, 400), max_size=20))
def test_a_hello_split_over_records_gives_the_same_name(cuts):
    edges = [0, *sorted(cuts), None]
    data = b"".join(record(HELLO[5:][start:end]) for start, end in pairwise(edges))
    assert sniff(data) == Greeting("tls", "api.example.com")


@settings(max_examples=1000)
@given(st.lists(st.tuples(st.integers(0, 250), st.integers(0, 3), st.binary(max_size=3)), max_size=6))
def test_a_damaged_hello_gives_a_clean_name_or_none(edits):
    data = bytearray(HELLO)
    for place, size, replacement in edits:
        data[place : place + size] = replacement
    greeting = sniff(bytes(data))
    assert greeting is None or greeting.server_name is None or is_host(greeting.server_name)
    assert sniff(bytes(data).ljust(OPENING_BYTES, b"x")) is not None


@given(st.lists(st.binary(max_size=80), max_size=80), st.binary(max_size=20))
def test_any_records_are_decided_by_the_limit(payloads, tail):
    assert sniff((b"".join(map(record, payloads)) + tail).ljust(OPENING_BYTES, b"x")) is not None


@pytest.mark.parametrize(
    ("data", "greeting"),
    [
        (b"GET / HTTP/1.1\r\n", Greeting("http")),
        (b"GET /a/long/pa", None),
        (b"GET key\r\n", OTHER),
        (b"PING", OTHER),
        (b"PRI * HTTP/2.0\r\n", OTHER),
        (record(b"") * 100, OTHER),
    ],
)
def test_other_protocols_are_not_kept_waiting(data, greeting):
    assert sniff(data) == greeting

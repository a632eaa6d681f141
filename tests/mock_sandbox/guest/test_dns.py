import struct
from ipaddress import IPv4Address, IPv4Network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mock_sandbox.guest import dns

A, AAAA = 1, 28
ADDRESS = IPv4Address("198.18.0.1")


def query(name, kind=A, flags=0x0100):
    labels = b"".join(bytes([len(label)]) + label for label in name.split(b"."))
    return struct.pack("!6H", 7, flags, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)


def test_an_answer_echoes_the_question_as_it_was_spelled():
    packet = query(b"API.Test")
    parsed = dns.parse_query(packet + b"an additional record")
    assert parsed.name == "api.test"
    record = bytes.fromhex("c00c 0001 0001 00000000 0004 c6120001")
    assert dns.answer(parsed, ADDRESS) == bytes.fromhex("0007 8180 0001 0001 0000 0000") + packet[12:] + record


@pytest.mark.parametrize(("kind", "address", "flags"), [(AAAA, ADDRESS, "8180"), (A, None, "8183")])
def test_other_types_are_empty_and_a_denied_name_does_not_exist(kind, address, flags):
    packet = query(b"a.test", kind)
    assert (
        dns.answer(dns.parse_query(packet), address) == bytes.fromhex(f"0007 {flags} 0001 0000 0000 0000") + packet[12:]
    )


@pytest.mark.parametrize(
    "packet",
    [
        query(b"a.test", flags=0x8000),
        query(b"a.test")[:-1],
        query(b"a b.test"),
        query(b".".join([b"a" * 63] * 4)),
        query(b"a")[:12] + b"\xc0\x0c\0\1\0\1",
    ],
    ids=["response", "short", "space", "too long", "pointer to itself"],
)
def test_what_is_not_a_plain_question_is_ignored(packet):
    assert dns.parse_query(packet) is None


@given(st.binary(max_size=300), st.integers(0, 30), st.integers(0, 30))
def test_no_packet_raises_and_an_answer_is_hardly_larger(noise, start, end):
    valid = query(b"www.example.test")
    for packet in (noise, valid[:start] + noise + valid[end:], valid[:start] + noise[:1] + valid[start + 1 :]):
        if parsed := dns.parse_query(packet):
            assert parsed.name.isascii() and len(parsed.name) <= 253
            assert len(dns.answer(parsed, ADDRESS)) <= len(packet) + 16


def test_each_name_keeps_its_address_until_they_run_out(monkeypatch):
    monkeypatch.setattr(dns, "STAND_INS", IPv4Network("198.18.0.0/30"))
    names = dns.StandInAddresses()
    first, second = names.address_of("a"), names.address_of("b")
    assert (names.address_of("a"), names.host_at(first), names.host_at(second)) == (first, "a", "b")
    assert names.host_at(IPv4Address("192.0.2.1")) == "192.0.2.1"
    assert (names.address_of("c"), names.host_at(first), names.address_of("a")) == (first, "c", second)

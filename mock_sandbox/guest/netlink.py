"""Turns a network namespace that has only loopback into one where all traffic arrives at the guest.

It speaks netlink itself, so an image needs neither `ip` nor `nft`, and no second container is started. In their terms:

    ip link set lo up; ip address add 127.0.0.2/8 dev lo; ip route add local default dev lo src 127.0.0.1
    table ip guest { chain output { type nat hook output priority -100
        udp dport 53 redirect to :DNS_PORT
        meta l4proto tcp ip daddr != 127.0.0.0/8 redirect to :TCP_PORT } }

The numbers are those of linux/rtnetlink.h and linux/netfilter/nf_tables.h.
"""

from __future__ import annotations

import os
import socket
import struct

NETLINK_ROUTE, NETLINK_NETFILTER = 0, 12
NLMSG_ERROR = 2
REQUEST, ACK, REPLACE, CREATE, APPEND = 0x1, 0x4, 0x100, 0x400, 0x800
NESTED = 0x8000

RTM_NEWLINK, RTM_NEWADDR, RTM_NEWROUTE = 16, 20, 24
IFA_LOCAL, RTA_OIF, RTA_PREFSRC = 2, 4, 7
LOOPBACK_INDEX, IFF_UP = 1, 1
TABLE_MAIN, PROTOCOL_BOOT, SCOPE_HOST, ROUTE_LOCAL = 254, 3, 254, 2

NFTABLES, BATCH_BEGIN, BATCH_END = 10, 16, 17
NEW_TABLE, NEW_CHAIN, NEW_RULE = 0, 3, 6
HOOK_OUTPUT, PRIORITY_DNAT = 3, -100
REGISTER = 1
EQUAL, NOT_EQUAL = 0, 1
META_L4PROTO, NETWORK_HEADER, TRANSPORT_HEADER = 16, 1, 2


def make_every_address_local() -> None:
    """Bring loopback up and route every IPv4 address to it. Raises `OSError` if the kernel refuses."""
    up = struct.pack("BxHiII", socket.AF_UNSPEC, 0, LOOPBACK_INDEX, IFF_UP, IFF_UP)
    # glibc's AI_ADDRCONFIG takes a machine whose only address is 127.0.0.1 to have no IPv4.
    address = struct.pack("BBBBI", socket.AF_INET, 8, 0, SCOPE_HOST, LOOPBACK_INDEX)
    address += _attribute(IFA_LOCAL, socket.inet_aton("127.0.0.2"))
    route = struct.pack("8BI", socket.AF_INET, 0, 0, 0, TABLE_MAIN, PROTOCOL_BOOT, SCOPE_HOST, ROUTE_LOCAL, 0)
    route += _attribute(RTA_OIF, struct.pack("I", LOOPBACK_INDEX))
    route += _attribute(RTA_PREFSRC, socket.inet_aton("127.0.0.1"))
    messages = [
        _message(RTM_NEWLINK, ACK, up),
        _message(RTM_NEWADDR, ACK | CREATE | REPLACE, address),
        _message(RTM_NEWROUTE, ACK | CREATE | REPLACE, route),
    ]
    _send(NETLINK_ROUTE, messages, len(messages), "set up the sandbox's routes").close()


def redirect(*, tcp_port: int, dns_port: int) -> socket.socket:
    """Send all DNS queries and outbound TCP connections to these local ports.

    The socket is returned open, because closing it would hold up the start until the kernel has tidied up.
    """
    hook = _fields({1: HOOK_OUTPUT, 2: PRIORITY_DNAT})
    rules = [
        _protocol_is(socket.IPPROTO_UDP) + _packet_has(TRANSPORT_HEADER, 2, EQUAL, b"\0\x35") + _send_to(dns_port),
        _protocol_is(socket.IPPROTO_TCP) + _packet_has(NETWORK_HEADER, 16, NOT_EQUAL, b"\x7f") + _send_to(tcp_port),
    ]
    changes = [
        _change(NEW_TABLE, _fields({1: "guest"})),
        _change(NEW_CHAIN, _fields({1: "guest", 3: "output", 7: "nat"}) + _attribute(4 | NESTED, hook)),
        *(_change(NEW_RULE, _fields({1: "guest", 2: "output"}) + _attribute(4 | NESTED, rule)) for rule in rules),
    ]
    batch = struct.pack("!BBH", socket.AF_UNSPEC, 0, NFTABLES)
    messages = [_message(BATCH_BEGIN, 0, batch), *changes, _message(BATCH_END, 0, batch)]
    return _send(NETLINK_NETFILTER, messages, len(changes), "redirect traffic (the kernel needs nftables with NAT)")


def _protocol_is(protocol: int) -> bytes:
    return _expression("meta", _fields({1: REGISTER, 2: META_L4PROTO})) + _compare(EQUAL, bytes([protocol]))


def _packet_has(header: int, offset: int, operator: int, value: bytes) -> bytes:
    load = _expression("payload", _fields({1: REGISTER, 2: header, 3: offset, 4: len(value)}))
    return load + _compare(operator, value)


def _compare(operator: int, value: bytes) -> bytes:
    return _expression("cmp", _fields({1: REGISTER, 2: operator}) + _attribute(3 | NESTED, _attribute(1, value)))


def _send_to(port: int) -> bytes:
    load = _fields({1: REGISTER}) + _attribute(2 | NESTED, _attribute(1, struct.pack("!H", port)))
    return _expression("immediate", load) + _expression("redir", _fields({1: REGISTER}))


def _expression(name: str, data: bytes) -> bytes:
    return _attribute(1 | NESTED, _fields({1: name}) + _attribute(2 | NESTED, data))


def _change(kind: int, attributes: bytes) -> bytes:
    return _message(NFTABLES << 8 | kind, ACK | CREATE | APPEND, struct.pack("!BBH", socket.AF_INET, 0, 0) + attributes)


def _fields(values: dict[int, int | str]) -> bytes:
    return b"".join(
        _attribute(kind, value.encode() + b"\0" if isinstance(value, str) else struct.pack("!i", value))
        for kind, value in values.items()
    )


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _message(kind: int, flags: int, body: bytes) -> bytes:
    return struct.pack("IHHII", 16 + len(body), kind, REQUEST | flags, 0, 0) + body


def _send(family: int, messages: list[bytes], answers: int, purpose: str) -> socket.socket:
    try:
        connection = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, family)
        connection.settimeout(10)
        connection.send(b"".join(messages))
        for _ in range(answers):
            kind, error = struct.unpack_from("4xH10xi", connection.recv(8192))
            if kind == NLMSG_ERROR and error:
                raise OSError(-error, os.strerror(-error))
    except OSError as error:
        raise OSError(f"Cannot {purpose}: {error}") from None
    return connection

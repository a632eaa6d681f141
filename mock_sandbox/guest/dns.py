"""Just enough DNS to give each name an address of its own, by which a connection is later known."""

from __future__ import annotations

import ipaddress
import re
import struct
from typing import NamedTuple

NO_SUCH_NAME = 3
TYPE_A, CLASS_IN = 1, 1
TTL_SECONDS = 0  # the policy may change at any moment

# Reserved for benchmarks, so no real host has one, and no client treats it as local.
STAND_INS = ipaddress.IPv4Network("198.18.0.0/15")

_HEADER = struct.Struct("!HHHHHH")
_RESPONSE, _OPCODE, _RECURSION_DESIRED, _RECURSION_AVAILABLE = 0x8000, 0x7800, 0x0100, 0x0080
_LABEL = re.compile(rb"[A-Za-z0-9_-]{1,63}")
_NAME_BYTES = 255


class DnsQuery(NamedTuple):
    """One question. `question` has its bytes, which the answer repeats."""

    ident: int
    flags: int
    name: str
    wants_address: bool
    question: bytes


def parse_query(packet: bytes) -> DnsQuery | None:
    """None for anything but one standard question about a host name."""
    if len(packet) < _HEADER.size:
        return None
    ident, flags, questions, *_ = _HEADER.unpack_from(packet)
    if flags & (_RESPONSE | _OPCODE) or questions != 1:
        return None
    labels = []
    position = _HEADER.size
    while position < len(packet) and packet[position]:
        length = packet[position]
        labels.append(packet[position + 1 : position + 1 + length])
        position += 1 + length
        if not _LABEL.fullmatch(labels[-1]) or position - _HEADER.size >= _NAME_BYTES:
            return None
    end = position + 5
    if not labels or end > len(packet):
        return None
    wants_address = struct.unpack_from("!HH", packet, position + 1) == (TYPE_A, CLASS_IN)
    return DnsQuery(ident, flags, b".".join(labels).decode().lower(), wants_address, packet[_HEADER.size : end])


def answer(query: DnsQuery, address: ipaddress.IPv4Address | None) -> bytes:
    """With no address the name does not exist. Other record types get an empty answer, so clients use IPv4."""
    record = b""
    if address and query.wants_address:
        pointer_to_question = 0xC000 | _HEADER.size
        record = struct.pack("!HHHIH4s", pointer_to_question, TYPE_A, CLASS_IN, TTL_SECONDS, 4, address.packed)
    flags = _RESPONSE | _RECURSION_AVAILABLE | (query.flags & _RECURSION_DESIRED)
    if not address:
        flags |= NO_SUCH_NAME
    return _HEADER.pack(query.ident, flags, 1, bool(record), 0, 0) + query.question + record


class StandInAddresses:
    """Hands out the stand-in addresses. When they run out, the oldest is used again."""

    def __init__(self) -> None:
        self._addresses: dict[str, ipaddress.IPv4Address] = {}
        self._names: dict[ipaddress.IPv4Address, str] = {}
        self._given = 0

    def address_of(self, name: str) -> ipaddress.IPv4Address:
        """The name's address, which it is given at its first lookup."""
        if name not in self._addresses:
            address = STAND_INS[1 + self._given % (STAND_INS.num_addresses - 2)]
            self._given += 1
            self._addresses.pop(self._names.get(address, ""), None)
            self._addresses[name] = address
            self._names[address] = name
        return self._addresses[name]

    def host_at(self, address: ipaddress.IPv4Address) -> str:
        """The name that has this address, or else the address itself as text."""
        return self._names.get(address, str(address))

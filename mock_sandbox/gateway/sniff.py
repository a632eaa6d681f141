"""Tell from a client's first bytes what it speaks, and which server it names. No I/O; any bytes are accepted."""

import re
from dataclasses import dataclass
from typing import Literal

from harness.sandbox.network.patterns import is_host, normal_host

OPENING_BYTES = 64 * 1024  # sniffing decides by this size
_RECORDS = 64  # a hello may be split, but each new byte has us read the records again

_HTTP_METHOD = re.compile(rb"(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) /")
_HTTP_LINE = re.compile(rb"[A-Z-]+ \S+ HTTP/1\.[01]\r?\n")
_POSTGRES_TLS_REQUEST = bytes.fromhex("0000000804d2162f")
_HANDSHAKE_RECORD = b"\x16\x03"
_CLIENT_HELLO = 1
_SERVER_NAME_EXTENSION = b"\x00\x00"


@dataclass(frozen=True, slots=True)
class Greeting:
    """What a client speaks, and the server that its TLS hello names."""

    protocol: Literal["tls", "postgres-tls", "http", "other"]
    server_name: str | None = None


OTHER = Greeting("other")


def sniff(data: bytes) -> Greeting | None:
    """Read a client's first bytes. None while more are needed."""
    undecided = None if len(data) < OPENING_BYTES else OTHER
    if _HANDSHAKE_RECORD.startswith(data[:2]):
        return _read_hello(data) or undecided
    if _HTTP_LINE.match(data):
        return Greeting("http")
    if _HTTP_METHOD.match(data) and b"\n" not in data:
        return undecided
    return Greeting("postgres-tls") if data == _POSTGRES_TLS_REQUEST else OTHER


class _Cursor:
    """Reads the length-prefixed fields of RFC 8446. Raises `IndexError` past the end."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, count: int) -> bytes:
        start = self._at
        self._at += count
        if self._at > len(self._data):
            raise IndexError
        return self._data[start : self._at]

    def field(self, length_bytes: int) -> bytes:
        return self.take(int.from_bytes(self.take(length_bytes)))


def _read_hello(data: bytes) -> Greeting | None:
    records = _Cursor(data)
    message = b""
    for _ in range(_RECORDS):
        try:
            if not records.take(3).startswith(_HANDSHAKE_RECORD):
                break
            message += records.field(2)
        except IndexError:
            return None
        if message and message[0] != _CLIENT_HELLO:
            break
        if len(message) >= 4 + int.from_bytes(message[1:4]):
            return Greeting("tls", _server_name(_Cursor(message[1:]).field(3)))
    return OTHER


def _server_name(hello: bytes) -> str | None:
    fields = _Cursor(hello)
    try:
        fields.take(2 + 32)  # version, random
        for length_bytes in (1, 2, 1):  # session, cipher suites, compression methods
            fields.field(length_bytes)
        extensions = _Cursor(fields.field(2))
        while extensions:
            kind, body = extensions.take(2), extensions.field(2)
            if kind == _SERVER_NAME_EXTENSION:
                names = _Cursor(_Cursor(body).field(2))
                names.take(1)  # the type of name; there is only one
                name = normal_host(names.field(2).decode("ascii", "replace"))
                return name if is_host(name) else None
    except IndexError:
        pass
    return None

"""Takes the sandbox's DNS queries and outbound connections to the gateway. Nothing is decided here."""

from __future__ import annotations

import asyncio
import ipaddress
import socket
import struct
from contextlib import suppress
from typing import Any

from . import dns, netlink
from .link import CHUNK, ChannelError, Link
from .relay import relay, reset_on_close
from .requests import DIAL, RESOLVE

SO_ORIGINAL_DST = 80


class Outbound(asyncio.DatagramProtocol):
    """The sandbox's DNS server, and the server to which the kernel redirects its outbound connections."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._names = dns.StandInAddresses()
        self._lookups: set[asyncio.Future[None]] = set()

    async def start(self) -> None:
        """Needs CAP_NET_ADMIN. The kernel picks the guest's ports, so it takes none that a user's server wants."""
        netlink.make_every_address_local()
        self._server = await asyncio.start_server(self._dial, "127.0.0.1", 0, limit=CHUNK, backlog=socket.SOMAXCONN)
        loop = asyncio.get_running_loop()
        self._udp, _ = await loop.create_datagram_endpoint(lambda: self, local_addr=("127.0.0.1", 0))
        self._rules = netlink.redirect(
            tcp_port=self._server.sockets[0].getsockname()[1], dns_port=self._udp.get_extra_info("sockname")[1]
        )

    def datagram_received(self, data: bytes, addr: Any) -> None:
        """Answer a DNS query in the background, and ignore any other packet."""
        if query := dns.parse_query(data):
            lookup = asyncio.ensure_future(self._look_up(query, addr))
            self._lookups.add(lookup)
            lookup.add_done_callback(self._lookups.discard)

    async def _look_up(self, query: dns.DnsQuery, client: Any) -> None:
        with suppress(ChannelError):
            answer = await RESOLVE.call(self._link, {"host": query.name})
            address = self._names.address_of(query.name) if answer["allowed"] else None
            self._udp.sendto(dns.answer(query, address), client)

    async def _dial(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        reset_on_close(writer)
        try:
            original = writer.get_extra_info("socket").getsockopt(socket.SOL_IP, SO_ORIGINAL_DST, 16)
            port, address = struct.unpack_from("!2xHI", original)
            host = self._names.host_at(ipaddress.IPv4Address(address))
            await relay(DIAL.open(self._link, {"host": host, "port": port}), reader, writer)
        except OSError:
            writer.close()

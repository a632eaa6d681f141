"""A gateway between real clients and real loopback servers, in a made-up internet. It dials nothing else."""

import asyncio
import socket
import ssl
import struct
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from aiohttp.abc import AbstractResolver

from harness.sandbox.network.patterns import literal_address
from mock_sandbox.gateway import Gateway
from mock_sandbox.gateway.authority import Authority
from mock_sandbox.gateway.outbound.dialling import dial_address
from mock_sandbox.gateway.registries import Registries
from mock_sandbox.gateway.streams import SocketStream

PUBLIC = "11.0.0.1"


def swap(host, sets=None, **match):
    return {"match": {"host": host, **match}, "transform": {"headers": sets or {"x-api-key": "real-key"}}}


def reset(writer):
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


async def ending(reader):
    """How a connection ends, after whatever is still to be read."""
    try:
        await reader.read()
    except ConnectionResetError:
        return "reset"
    return "clean"


async def echo(request):
    body = await request.read()
    seen = {name.lower(): value for name, value in request.headers.items()}
    return web.json_response({"target": request.raw_path, "headers": seen, "body": body.decode()})


@asynccontextmanager
async def http_server(handler=echo, tls=None):
    """Gives its port."""
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


@asynccontextmanager
async def tcp_server(serve, tls=None):
    tasks = set()

    async def connected(reader, writer):
        try:
            await serve(reader, writer)
        finally:
            writer.close()

    server = await asyncio.start_server(
        lambda *ends: tasks.add(asyncio.create_task(connected(*ends))), "127.0.0.1", 0, ssl=tls
    )
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class World(AsyncExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.public_ca = Authority()
        (folder / "host-ca.pem").write_bytes(self.public_ca.pem)
        self.names, self.listeners = {}, {}
        self.looked_up, self.dialled = [], []
        self.registries = Registries()
        self.gateway = self.new_gateway()

    def new_gateway(self, saved=None, **variables):
        env = {"SSL_CERT_FILE": str(self.folder / "host-ca.pem"), **variables}
        return Gateway(env, saved, resolve=self._resolve, dial=self._dial, find_registries=lambda _: self.registries)

    async def web_server(self, name, handler=echo, *, address=PUBLIC, port=443, tls=True):
        context = self.public_ca.server_context(name) if tls else None
        self.names[name] = [address]
        self.listeners[address, port] = await self.enter_async_context(http_server(handler, context))

    async def service(self, name, port, serve, *, address=PUBLIC, tls=False):
        self.names[name] = [address]
        self.listeners[address, port] = await self.enter_async_context(
            tcp_server(serve, self.public_ca.server_context(name) if tls else None)
        )

    async def local(self, handler=echo):
        """The URL of a server on this machine."""
        return self.reachable(f"http://127.0.0.1:{await self.enter_async_context(http_server(handler))}")

    def reachable(self, url):
        port = int(url.rpartition(":")[2])
        self.listeners["127.0.0.1", port] = port
        return url

    async def entrance(self, host, port):
        """A loopback port whose connections reach the gateway as if a sandbox had dialled `host:port`."""
        server = tcp_server(lambda *ends: self.gateway.handle(SocketStream(*ends), host, port))
        return await self.enter_async_context(server)

    def trust(self):
        context = ssl.create_default_context(cadata=self.gateway.trust_bundle().decode())
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    async def connect(self, host, port=443, *, server_name=None):
        tls = {"ssl": self.trust(), "server_hostname": server_name} if server_name else {}
        reader, writer = await asyncio.open_connection("127.0.0.1", await self.entrance(host, port), **tls)
        self.callback(lambda: writer.transport.abort())
        return reader, writer

    async def send(self, host, request, *, server_name=None, port=443):
        """Everything that comes back for some raw bytes."""
        reader, writer = await self.connect(host, port, server_name=server_name)
        writer.write(request.encode())
        return (await reader.read()).decode()

    async def client(self):
        connector = aiohttp.TCPConnector(resolver=_ToEntrance(self), ssl=self.trust())
        return await self.enter_async_context(aiohttp.ClientSession(connector=connector))

    async def fetch(self, url, method="GET", **options):
        assert not literal_address(urlsplit(url).hostname), "aiohttp would really dial an address; use `send`"
        async with (await self.client()).request(method, url, **options) as response:
            await response.read()
            return response

    async def seen(self, url, method="GET", **options):
        """What `echo` was sent."""
        response = await self.fetch(url, method, **options)
        assert response.status == 200, await response.text()
        return await response.json()

    async def _resolve(self, name):
        self.looked_up.append(name)
        if name not in self.names:
            raise OSError("Name or service not known")
        return self.names[name]

    async def _dial(self, address, port):
        self.dialled.append((address, port))
        if (address, port) not in self.listeners:
            raise ConnectionRefusedError("Connection refused")
        return await dial_address("127.0.0.1", self.listeners[address, port])


class _ToEntrance(AbstractResolver):
    def __init__(self, world):
        self._world = world

    async def resolve(self, host, port=0, family=0):
        entrance = await self._world.entrance(host, port)
        return [{"hostname": host, "host": "127.0.0.1", "port": entrance, "family": 2, "proto": 0, "flags": 0}]

    async def close(self):
        pass

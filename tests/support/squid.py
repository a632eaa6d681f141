"""Debian's Squid as a company runs it: with a password, tunnels for HTTPS only, and a port that opens TLS."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import quote

from harness.sandbox.network.trust import host_bundle
from mock_sandbox.gateway.authority import Authority
from mock_sandbox.gateway.outbound.dialling import dial_address
from mock_sandbox.gateway.streams import Peekable, SocketStream, splice
from tests.support.needs import require

USER, PASSWORD = "ada", "p@ss/w0rd#4711"
SITE = "site.example.test"
"""Only the proxy knows this name. It leads to loopback."""
BLOCKED = "blocked.example.test"
INSIDE_PORT = 3128

_SQUID = "/usr/sbin/squid"
_HELPERS = Path("/usr/lib/squid")
_CONFIG = """
http_port 127.0.0.1:{port}
http_port 127.0.0.1:{opening_port} ssl-bump tls-cert={folder}/ca.pem tls-key={folder}/key.pem
sslcrtd_program {helpers}/security_file_certgen
sslcrtd_children 2 startup=1
acl first_step at_step SslBump1
ssl_bump peek first_step
ssl_bump bump all
tls_outgoing_options cafile={folder}/servers.pem
auth_param basic program {helpers}/basic_ncsa_auth {folder}/passwords
auth_param basic children 2 startup=1
acl known proxy_auth REQUIRED
acl SSL_ports port 443 {tls_port}
acl site dstdomain -n {site}
acl installs port 80 443
acl made_up dstdomain -n .test
http_access deny !known
http_access deny CONNECT !SSL_ports
http_access allow site
{installs}
http_access deny all
hosts_file {folder}/hosts
access_log stdio:{folder}/access.log
cache_log {folder}/cache.log
cache deny all
cache_mem 0
pid_filename none
pinger_enable off
netdb_filename none
shutdown_lifetime 0 seconds
visible_hostname proxy.test
max_filedescriptors 1024
"""


class Squid:
    """`port` passes TLS through, and `opening_port` opens it with the CA in `ca_file`.

    A test's server for `SITE` listens on `tls_port` with a certificate of `servers`, whose CA is in `servers_file`.
    """

    def __init__(self, folder):
        self.folder = folder
        with ExitStack() as held:
            sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
            self.port, self.opening_port, self.tls_port = (one.getsockname()[1] for one in sockets)
        self.servers = Authority()
        self.ca_file, self.servers_file = folder / "ca.pem", folder / "servers.pem"

    def url(self, port=None, password=PASSWORD):
        return f"http://{USER}:{quote(password, safe='')}@127.0.0.1:{port or self.port}"

    def variables(self, port=None, password=PASSWORD):
        return dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), self.url(port, password))

    def log(self):
        return (self.folder / "access.log").read_text()


@contextmanager
def running_squid(installs=False):
    """It reaches `SITE` alone, or with `installs` also the package registries."""
    require((_HELPERS / "security_file_certgen").exists(), "needs Debian's squid-openssl")
    with tempfile.TemporaryDirectory(prefix="squid-") as name:
        squid = Squid(Path(name))
        _configure(squid, installs)
        command = [_SQUID, "-N", "-n", f"test{squid.port}", "-f", squid.folder / "squid.conf"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                _wait_until_it_listens(process, squid.opening_port)
                yield squid
            finally:
                process.send_signal(signal.SIGINT)


def _configure(squid, installs):
    folder = squid.folder
    openssl = partial(subprocess.run, check=True, capture_output=True, text=True, cwd=folder)
    new_ca = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=Company -keyout key.pem -out ca.pem"
    openssl(["openssl", *new_ca.split(), "-addext", "keyUsage=critical,keyCertSign,digitalSignature"])
    hashed = openssl(["openssl", "passwd", "-apr1", PASSWORD]).stdout
    (folder / "passwords").write_text(f"{USER}:{hashed}")
    (folder / "hosts").write_text(f"127.0.0.1 {SITE} {BLOCKED}\n")
    squid.servers_file.write_bytes(squid.servers.pem + (host_bundle(os.environ) if installs else b""))
    rule = "http_access allow installs !made_up" if installs else "dns_nameservers 127.0.0.1"
    (folder / "squid.conf").write_text(_CONFIG.format(**vars(squid), helpers=_HELPERS, site=SITE, installs=rule))
    if os.getuid() == 0:  # it then runs as this user
        for path in (folder, *folder.iterdir()):
            shutil.chown(path, "proxy")


def _wait_until_it_listens(process, port):
    deadline = time.monotonic() + 30
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    process.kill()
    raise AssertionError(f"Squid did not start: {process.stderr.read()}")


@asynccontextmanager
async def leading_to(port, listener):
    """Have a socket of another network namespace listen on `INSIDE_PORT` there, and lead to `port` here."""

    async def carry(*ends):
        client, server = SocketStream(*ends), await dial_address("127.0.0.1", port)
        try:
            await splice(Peekable(client), Peekable(server))
        except OSError:
            pass
        finally:
            client.close()
            server.close()

    listener.bind(("127.0.0.1", INSIDE_PORT))
    server = await asyncio.start_server(carry, sock=listener)
    try:
        yield
    finally:
        server.close()


async def run_behind(port, command, env, prefix=()):
    """Run a command in a network namespace whose only way out is `INSIDE_PORT`. Gives its exit code and output."""
    require(sys.platform == "linux", "needs Linux, for a network namespace")
    ours, theirs = socket.socketpair()
    async with AsyncExitStack() as resources:
        resources.enter_context(ours)
        leave = [sys.executable, "-S", Path(__file__).with_name("no_network.py"), theirs.fileno(), 1]
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *map(str, [*prefix, *leave, *command]),
                env=env,
                pass_fds=[theirs.fileno()],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        resources.callback(lambda: process.returncode is None and process.kill())
        descriptors = (await asyncio.to_thread(socket.recv_fds, ours, 1, 1))[1]
        require(descriptors, "needs unprivileged user namespaces")
        await resources.enter_async_context(leading_to(port, socket.socket(fileno=descriptors[0])))
        output, _ = await process.communicate()
    return process.returncode, output.decode()

"""Docker behind TLS or SSH. Each stands on loopback in front of the engine that the other tests use."""

import asyncio
import hashlib
import json
import os
import ssl
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness.errors import SandboxError
from mock_sandbox import LocalSandbox
from mock_sandbox.engines import docker_client
from tests.support.engines import need_engine
from tests.support.needs import require

# Stands for `ssh HOST docker system dial-stdio`, which joins its stdio to the engine's socket.
SSH = """#!{python} -IS
import os, socket, sys, threading
open({log!r}, "w").write(" ".join(sys.argv[1:]))
engine = socket.socket(socket.AF_UNIX)
engine.connect({path!r})
def carry(source, sink):
    while data := source.recv(65536):
        sink.sendall(data)
    os._exit(0)
stdio = socket.socket(fileno=0)
threading.Thread(target=carry, args=(stdio, engine)).start()
carry(engine, stdio)
"""


@pytest.fixture
def engine_socket(own_home, monkeypatch):
    need_engine("docker")
    address = docker_client.address()
    require(address.startswith("unix://"), "Docker must listen on a Unix socket")
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    return address.removeprefix("unix://")


def write_certificates(folder):
    """One self-signed certificate is the CA, the server's and the client's."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now, pem = datetime.now(UTC), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(pem)
    folder.mkdir(parents=True)
    (folder / "ca.pem").write_bytes(certificate)
    (folder / "cert.pem").write_bytes(certificate)
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return folder


async def copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()


@pytest.fixture
async def behind_tls(engine_socket, tmp_path):
    """The address, and the certificates that it demands, which lie where the context `far` keeps them."""
    folder = write_certificates(tmp_path / "contexts" / "tls" / hashlib.sha256(b"far").hexdigest() / "docker")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ca.pem")
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    writers = []

    async def serve(reader, writer):
        writers.append(writer)
        engine_reader, engine_writer = await asyncio.open_unix_connection(engine_socket)
        await asyncio.gather(copy(reader, engine_writer), copy(engine_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context) as server:
        yield f"tcp://localhost:{server.sockets[0].getsockname()[1]}", folder
        for writer in writers:
            writer.transport.abort()


async def use_a_sandbox():
    content, provider = os.urandom(5_000_000), LocalSandbox(engine="docker")
    async with provider.create_session() as box:
        await box.write_bytes("big", content)
        await box.stop()
        async with provider.resume_session(box.id) as again:
            both_ways = await asyncio.gather(again.read_bytes("big"), again.write_bytes("other", content))
            assert both_ways[0] == content
            assert (await again.run("cmp big other")).exit_code == 0


async def test_tls_from_the_environment(behind_tls, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", behind_tls[0])
    monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
    monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path / "other"))
    with pytest.raises(SandboxError, match=r"cert\.pem.*DOCKER_CERT_PATH"):
        await LocalSandbox(engine="docker").create_session()
    write_certificates(tmp_path / "other")
    with pytest.raises(SandboxError, match="CERTIFICATE_VERIFY_FAILED"):
        await LocalSandbox(engine="docker").create_session()
    monkeypatch.setenv("DOCKER_CERT_PATH", str(behind_tls[1]))
    await use_a_sandbox()


async def test_tls_from_a_context(behind_tls, monkeypatch, tmp_path):
    endpoint = {"Host": behind_tls[0], "SkipTLSVerify": False}
    (folder := tmp_path / "contexts" / "meta" / behind_tls[1].parent.name).mkdir(parents=True)
    (folder / "meta.json").write_text(json.dumps({"Name": "far", "Metadata": {}, "Endpoints": {"docker": endpoint}}))
    (tmp_path / "config.json").write_text('{"currentContext": "far"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    await use_a_sandbox()


async def test_ssh(engine_socket, monkeypatch, tmp_path):
    (ssh := tmp_path / "ssh").write_text("#!/bin/sh\nexit 255\n")
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_HOST", "ssh://me@far.test:2222")
    with pytest.raises(SandboxError, match=r"`ssh ssh://me@far.test:2222 docker version` works"):
        await LocalSandbox(engine="docker").create_session()
    ssh.write_text(SSH.format(python=sys.executable, log=str(tmp_path / "log"), path=engine_socket))
    await use_a_sandbox()
    assert (tmp_path / "log").read_text().endswith("-- ssh://me@far.test:2222 docker system dial-stdio")

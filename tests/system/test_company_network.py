"""Whole programs on a machine whose only way out is a proxy that wants a password and opens TLS with its own CA."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from ctypes import CDLL
from pathlib import Path

import docker
import pytest
import wassima
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from harness.sandbox.network.host_proxy import ProxySettings
from tests.support.engines import engine, eventually, need_engine, on_engines, on_every_engine  # noqa: F401
from tests.support.needs import ROOT, require
from tests.support.squid import INSIDE_PORT, PASSWORD, SITE, leading_to, run_behind, running_squid

pytestmark = pytest.mark.slow

_INHERITED = ("PATH", "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "HARNESS_BASE_IMAGE")
_CLONE_NEWNET = 0x40000000

PROGRAM = """
import asyncio, sys
from harness.errors import BootstrapError
from harness.sandbox.bootstrap import Recipe, apply_recipe
from mock_sandbox import LocalSandbox

async def main(engine, url):
    install = "UV_HTTP_RETRIES=0 uv pip install --quiet --no-cache --target lib tiny"
    recipe = Recipe("test", "b", {{"b/env.txt": ""}}, [install, "env >env.txt"])
    creating = LocalSandbox(engine=engine).create_session(
        identity="test", on_first_create=lambda box: apply_recipe(box, recipe)
    )
    try:
        async with creating as box:
{body}
    except BootstrapError as error:
        print("BootstrapError:", error)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def squid():
    with running_squid() as squid:
        yield squid


@pytest.fixture
async def index(squid, tmp_path):
    """The URL of a Python index with one package, which only the proxy can reach."""
    wheel = tmp_path / "wheel"
    files = {
        "tiny.py": "print('installed')",
        "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
        "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "tiny-1.dist-info/RECORD": "",
    }
    for name, text in files.items():
        (wheel / name).parent.mkdir(parents=True, exist_ok=True)
        (wheel / name).write_text(text)
    archive = Path(shutil.make_archive(wheel, "zip", wheel)).read_bytes()

    async def answer(request):
        if request.path.endswith(".whl"):
            return web.Response(body=archive)
        return web.Response(text='<a href="/tiny-1-py3-none-any.whl">tiny</a>', content_type="text/html")

    server = RawTestServer(answer, port=squid.tls_port)
    await server.start_server(ssl=squid.servers.server_context(SITE))
    yield f"https://{SITE}:{squid.tls_port}"
    await server.close()


@pytest.fixture
def env(squid, tmp_path):
    """A user's variables, with an empty state folder and no `SSL_CERT_FILE`."""
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    env |= {"HOME": str(tmp_path), "HARNESS_HOME": str(tmp_path / "state"), "HARNESS_SUPERVISOR_LINGER": "1"}
    yield env | squid.variables(INSIDE_PORT)
    if (tmp_path / "state").exists():  # Docker keeps a part of it
        prune = [sys.executable, "-m", "harness", "sandbox", "prune", "--templates", "-y"]
        subprocess.run(prune, env=env, check=True, capture_output=True)


def with_system_store(folder, *certificates):
    """A command prefix for a mount namespace whose system trust store has only these."""
    need_engine("bubblewrap")
    (folder / "certs").mkdir()
    (folder / "certs/ca-certificates.crt").write_bytes(b"".join(certificates))
    return ["bwrap", "--dev-bind", "/", "/", "--bind", folder / "certs", "/etc/ssl/certs"]


def program(engine, index, body="pass"):  # noqa: F811
    return [sys.executable, "-c", PROGRAM.format(body=textwrap.indent(body, " " * 12)), engine, index]


def traces_of_the_password(env, output, folder):
    """Where it can be found, in any spelling."""
    server = ProxySettings(env).server()
    spellings = [PASSWORD, server.url.split(":")[2].partition("@")[0], server.token]
    places = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} | {"output": output.encode()}
    return [place for place, data in places.items() if any(secret.encode() in data for secret in spellings)]


@on_every_engine
async def test_a_bootstrap_and_commands_get_out_and_the_password_stays_outside(engine, squid, index, env, tmp_path):  # noqa: F811
    body = """
print((await box.run(f"python3 b/lib/tiny.py; curl -sS {url}/ 2>&1; echo; cat b/env.txt; env")).stdout)
print((await box.run("cat /proc/$PPID/environ /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/environ")).stdout)
await box.stop()"""
    store = with_system_store(tmp_path, squid.ca_file.read_bytes())
    env |= {"UV_DEFAULT_INDEX": index}
    code, output = await run_behind(squid.opening_port, program(engine, index, body), env, store)
    assert (code, output.startswith("installed\n<a href=")) == (0, True), output
    assert traces_of_the_password(env, output, tmp_path / "state") == []


@on_engines("process", "bubblewrap")
@pytest.mark.parametrize(
    ("password", "remedy"),
    [("wr0ng-4711", "refused the user name or password (407). Set HTTPS_PROXY"), (PASSWORD, "update-ca-certificates")],
    ids=["password", "unknown CA"],
)
async def test_a_bootstrap_that_fails_names_the_remedy(engine, squid, index, env, password, remedy):  # noqa: F811
    env |= squid.variables(INSIDE_PORT, password) | {"UV_DEFAULT_INDEX": index}
    _, output = await run_behind(squid.opening_port, program(engine, index), env)
    assert ("BootstrapError:" in output, remedy in output, "4711" in output) == (True, True, False), output


async def test_the_system_store_counts_for_a_python_that_has_a_bundle_of_its_own(squid, tmp_path):
    python = ROOT / "build/python3.13/bin/python"
    require(python.exists(), "needs conda's Python in build/python3.13")
    code = (
        "import ssl, sys; from harness.sandbox.network.trust import host_bundle; ca = open(sys.argv[1], 'rb').read(); "
        "print(ca in open(ssl.get_default_verify_paths().cafile, 'rb').read(), ca in host_bundle({}))"
    )
    command = [*with_system_store(tmp_path, squid.ca_file.read_bytes()), python, "-c", code, squid.ca_file]
    env = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(Path(wassima.__file__).parents[1])]),
    }
    done = await asyncio.to_thread(subprocess.run, command, env=env, capture_output=True, text=True)
    assert done.stdout == "False True\n", done.stderr


@pytest.mark.soak
@pytest.mark.parametrize("options", [[], ["--engine", "bubblewrap"]], ids=["default", "bubblewrap"])
async def test_conformance_passes_from_an_empty_state_folder(options, env, tmp_path):
    with running_squid(installs=True) as squid:
        store = with_system_store(tmp_path, squid.ca_file.read_bytes())
        command = [sys.executable, "-m", "harness", "conformance", *options]
        code, output = await run_behind(squid.opening_port, command, env, store)
        assert code == 0, output
        assert ".whl" in squid.log()
    assert traces_of_the_password(env, output, tmp_path / "state") == []


@asynccontextmanager
async def engine_behind(port, folder):
    """A Docker engine of its own with the base image, in a network namespace whose only way out leads to `port`."""
    need_engine("docker")
    base = os.environ.get("HARNESS_BASE_IMAGE")
    require(os.getuid() == 0 and shutil.which("dockerd") and base, "needs root, dockerd and HARNESS_BASE_IMAGE")
    address = f"unix://{folder}/engine.sock"
    paths = {"data-root": f"{folder}/images", "exec-root": f"{folder}/run", "pidfile": f"{folder}/pid"}
    off = dict.fromkeys(("iptables", "ip6tables", "ip-forward", "ip-masq"), False)
    (folder / "daemon.json").write_text(json.dumps({"hosts": [address], "bridge": "none", **paths, **off}))
    script = f"ip link set lo up && exec dockerd --config-file {folder}/daemon.json 2>{folder}/log"
    daemon = await asyncio.create_subprocess_exec("unshare", "--net", "--mount", "sh", "-c", script)

    def socket_inside():
        with open(f"/proc/{daemon.pid}/ns/net") as namespace:
            assert CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
        return socket.socket()

    try:
        await eventually((folder / "engine.sock").exists)
        with ThreadPoolExecutor(1) as thread:  # it stays in that namespace, so it is not used again
            listener = thread.submit(socket_inside).result()
        with docker.from_env().api as shared, docker.APIClient(address, timeout=600) as api:
            await asyncio.to_thread(lambda: list(api.load_image(shared.get_image(base))))
            async with leading_to(port, listener):
                yield address, api
    finally:
        daemon.terminate()
        await daemon.wait()
        shutil.rmtree(folder / "images")


@pytest.mark.soak
async def test_the_image_is_built_through_the_proxy_and_keeps_no_password(env, tmp_path_factory, tmp_path):
    command = [sys.executable, "-m", "harness", "prepare", "--engine", "docker", "--agent", "deepagents"]
    with running_squid(installs=True) as squid:
        store = with_system_store(tmp_path, squid.ca_file.read_bytes())
        async with engine_behind(squid.opening_port, tmp_path_factory.mktemp("d")) as (address, api):
            own = env | {"DOCKER_HOST": address}
            wrong = own | squid.variables(INSIDE_PORT, "wr0ng-4711")
            code, output = await run_behind(squid.opening_port, command, wrong, store)
            assert (code != 0, "refused the user name or password" in output) == (True, True), output
            assert "4711" not in output

            code, output = await run_behind(squid.opening_port, command, own, store)
            assert code == 0, output
            images = [image["Id"] for image in api.images(all=True)]
            output += str([(api.history(image), api.inspect_image(image)) for image in images])
        assert all(ending in squid.log() for ending in (".deb", ".whl", ".tgz"))
    assert "apt-get" in output
    assert traces_of_the_password(env, output, tmp_path / "state") == []

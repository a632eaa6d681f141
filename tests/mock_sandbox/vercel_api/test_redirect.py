"""However an app reaches the SDK, its calls come to us, and the rest of its traffic goes where it was going."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from mock_sandbox.gateway.authority import Authority
from tests.support import needs
from tests.support.gateway import tcp_server
from tests.support.marks import soak
from tests.support.vercel import SDKS, finish, serve, start_serve

pytestmark = pytest.mark.slow

MODULES = needs.PEERS / "node_modules"
BUN, ESBUILD = MODULES / ".bin/bun", MODULES / ".bin/esbuild"
OPTIONS = ("--engine", "process", "--temporary")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The app's working directory."""
    needs.node()
    (tmp_path / "node_modules").symlink_to(MODULES)
    (tmp_path / ".env.local").write_text("VERCEL_OIDC_TOKEN=real-token\nVERCEL_TOKEN=real-token\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def build(folder, version, form):
    source = (needs.PEERS / "vercel-app.mjs").read_text().replace(SDKS[3], SDKS[version])
    (folder / "app.mjs").write_text(source)
    if form == "esm":
        return folder / "app.mjs"
    bundle = ["--bundle"] if form == "bundle" else []
    subprocess.run([ESBUILD, "app.mjs", *bundle, "--platform=node", "--format=cjs", "--outfile=app.cjs"], check=True)
    return folder / "app.cjs"


@pytest.mark.parametrize(
    ("runtime", "version", "form", "ways"),
    [
        soak("node", 3, "cjs", ["ownFetch"]),
        soak("node", 5, "esm", ["run", "domain"]),
        ("node", 5, "bundle", ["worker", "child", "syncChild", "domain"]),
        ("bun", 3, "esm", ["run", "ownFetch", "syncChild", "domain"]),
        soak("bun", 5, "bundle", ["list", "worker", "child", "domain"]),
    ],
)
async def test_a_javascript_app_reaches_us(folder, runtime, version, form, ways):
    command = [BUN if runtime == "bun" else needs.node(), build(folder, version, form), *ways]
    assert (await serve(*OPTIONS, *command, NO_PROXY="*")).splitlines() == [f"{way} reached" for way in ways]


@pytest.mark.parametrize("starter", ["npm", soak("shell"), soak("bun"), soak("python")])
async def test_a_script_that_sets_node_options_still_reaches_us(folder, starter):
    script = f"NODE_OPTIONS=--max-old-space-size=512 node {build(folder, 5, 'esm').name} list"
    (folder / "package.json").write_text(json.dumps({"scripts": {"dev": script}}))
    command = {
        "shell": ["sh", "-c", script],
        "npm": ["npm", "run", "--silent", "--no-update-notifier", "dev"],
        "bun": [BUN, "run", "--silent", "dev"],
        "python": [sys.executable, "-c", f"import subprocess; subprocess.run({script!r}, shell=True)"],
    }[starter]
    assert await serve(*OPTIONS, *command, PATH=path_with_node()) == "list reached\n"


async def test_an_app_keeps_its_own_variables(folder):
    node = """env a-b=: NODE_OPTIONS=--title=mine node -p 'process.title + process.env["a-b"] + process.env.PATH'"""
    python = shlex.join([sys.executable, "-c", "import os; print(os.environ['PATH'])"])
    out = await serve(*OPTIONS, "sh", "-c", f"{node}; {python}", PATH=path_with_node())
    assert out.splitlines() == [f"mine:{path_with_node()}", path_with_node()]


def path_with_node():
    return f"{Path(needs.node()).parent}:{os.defpath}"


PYTHON_APP = """
import asyncio, subprocess, sys
sys.path += {path!r}
from vercel import sandbox as sdk
async def credentials():
    return sdk.SandboxCredentials(sys.argv[1], "team", "project")
async def main():
    options = sdk.SandboxServiceOptions(base_url="https://api.vercel.com", credentials_factory=credentials)
    async for _ in sdk.SandboxClient.create(options=options).query_sandboxes():
        pass
    print("reached", flush=True)
asyncio.run(main())
if sys.argv[2:]:
    subprocess.run([sys.executable, *sys.argv[2:], __file__, sys.argv[1]], env={{}}, check=True)
"""


async def test_a_python_app_and_its_isolated_child_reach_us(folder):
    (folder / "app.py").write_text(PYTHON_APP.format(path=sys.path))
    app = [sys.executable, "app.py", "real-token", "-I", "-S"]
    assert await serve(*OPTIONS, *app, MY_TOKEN="real-token", no_proxy=".vercel.com,vercel.com") == "reached\n" * 2


OTHER_TRAFFIC = """
const urls = [
  "https://api.vercel.com/v9/projects", "https://vercel.com/api/blob", "https://other.test/v2/sandboxes",
  "https://api.vercel.com/v1/projects/p/token", "https://vercel.com/api/v2/user", "https://vercel.com/api/v4/sandboxes",
];
for (const url of urls) console.log((await fetch(url, { headers: { authorization: "Bearer theirs" } })).status);
"""


@pytest.mark.parametrize(("runtime", "scheme"), [("node", "http"), ("bun", "https")])
async def test_other_traffic_goes_through_the_users_proxy_and_signing_in_does_not(folder, runtime, scheme):
    authority, seen = Authority(), []

    async def proxy(reader, writer):
        if scheme == "https":
            await writer.start_tls(authority.server_context("127.0.0.1"))
        connect = await reader.readuntil(b"\r\n\r\n")
        host = connect.split()[1].decode().removesuffix(":443")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(authority.server_context(host))
        request = await reader.readuntil(b"\r\n\r\n")
        seen.append((host + request.split()[1].decode(), b"Bearer theirs" in request, b"bWU6cHc=" in connect))
        writer.write(b"HTTP/1.1 202 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")

    (folder / "ca.pem").write_bytes(authority.pem)
    (folder / "app.mjs").write_text(OTHER_TRAFFIC)
    async with tcp_server(proxy) as port:
        env = {"HTTPS_PROXY": f"{scheme}://me:pw@127.0.0.1:{port}", "NODE_EXTRA_CA_CERTS": "ca.pem"}
        app = [BUN if runtime == "bun" else needs.node(), "app.mjs"]
        out = await serve(*OPTIONS, *app, host_ports=[port], NODE_USE_ENV_PROXY="1", **env)
    assert out.split() == ["202", "202", "202", "403", "403", "403"]
    passed = ["api.vercel.com/v9/projects", "vercel.com/api/blob", "other.test/v2/sandboxes"]
    assert seen == [(address, True, True) for address in passed]


async def test_node_keeps_the_users_proxy_settings_and_the_proxy_needs_its_password(folder):
    node = shlex.join([needs.node(), "-p", "JSON.stringify([process.env.HTTPS_PROXY, process.env.NO_PROXY])"])
    stranger = 'curl -s -w %{http_connect} --proxy "http://${HTTPS_PROXY#*@}" https://vercel.com/api/v2/sandboxes'
    out = await serve(*OPTIONS, "sh", "-c", f"{node}; {stranger}; true", NO_PROXY="a.test")
    assert out.splitlines() == [json.dumps([None, "a.test"], separators=(",", ":")), "407"]


async def test_with_the_preload_alone_a_call_fails(folder):
    app = "fetch('https://api.vercel.com/v2/sandboxes').catch((error) => console.log(error.cause.message))"
    out = await serve(*OPTIONS, "env", "-u", "HARNESS_VERCEL_REDIRECT", needs.node(), "-e", app)
    assert "HARNESS_VERCEL_REDIRECT" in out


async def test_a_proxy_that_cannot_be_used_stops_the_work():
    process = await start_serve(*OPTIONS, "echo", "ran", ALL_PROXY="socks5://127.0.0.1:1")
    code, out, err = await asyncio.wait_for(finish(process), 60)
    assert (code, out, "socks5 proxy" in err) == (2, "", True)


async def test_a_proxy_that_fails_the_app_is_named_once():
    app = "curl -s https://a.test/; curl -s https://a.test/"
    process = await start_serve(*OPTIONS, "sh", "-c", app, HTTPS_PROXY="me:hunter22@127.0.0.1:1")
    _, out, err = await asyncio.wait_for(finish(process), 60)
    assert (out, err.count("127.0.0.1:1 (HTTPS_PROXY) does not answer"), "hunter22" in err) == ("", 1, False)

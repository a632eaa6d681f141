"""The gateway as real clients in a sandbox meet it. Every name is routed to a server of the test's own."""

import asyncio
import json
import os
import signal
import subprocess
from contextlib import asynccontextmanager

import pytest
import respx
from aiohttp import web

from mock_sandbox import LocalSandbox
from mock_sandbox.engines import engine_named
from mock_sandbox.guest.link import Link
from mock_sandbox.settings import Host, LaunchOptions, Spec
from mock_sandbox.state import SandboxRecord
from tests.support.contract import first_line
from tests.support.engines import eventually, on_engines, on_isolating_engines, unique
from tests.support.programs import has_exited, supervisor

SWAP = {"match": {"host": "api.test"}, "transform": {"headers": {"x-key": "real-secret"}}}

RAW_TLS = """
import socket, ssl
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
with context.wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test") as tls:
    tls.sendall(b"GET /python HTTP/1.1\\r\\nHost: api.test\\r\\nConnection: close\\r\\n\\r\\n")
    print(tls.makefile().read().split()[-1])
"""


class Upstream:
    def __init__(self):
        self.seen = []
        self.release = asyncio.Event()

    async def handle(self, request):
        self.seen.append((request.path, request.headers.get("x-key")))
        if request.path == "/events":
            response = web.StreamResponse(headers={"content-type": "text/event-stream"})
            await response.prepare(request)
            await response.write(b"data: first\n\n")
            await self.release.wait()
            return response
        return web.Response(text="hello")


@asynccontextmanager
async def serving(handle):
    runner = web.ServerRunner(web.Server(handle), shutdown_timeout=0)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


@pytest.fixture
async def upstream():
    upstream = Upstream()
    async with serving(upstream.handle) as upstream.port:
        upstream.url = f"http://127.0.0.1:{upstream.port}"
        yield upstream


@pytest.fixture
def provider(engine, upstream):
    return LocalSandbox(engine=engine, network="routes-only", routes={"api.test": upstream.url})


@pytest.fixture
async def box(provider):
    async with provider.create_session() as box:
        yield box


@on_isolating_engines
async def test_curl_node_python_and_git_need_no_setup_and_get_their_header(box, upstream):
    await box.add_request_transformations([SWAP])
    await box.write_text("raw.py", RAW_TLS)
    commands = [
        "curl -sS --http2 -H 'x-key: placeholder' https://api.test/curl",
        """node -e 'fetch("https://api.test/node").then(r => r.text()).then(console.log)'""",
        "python3 raw.py",
    ]
    for command in commands:
        done = await box.run(command)
        assert done.stdout.strip() == "hello", done.stderr
    await box.run("git ls-remote https://api.test/repo")
    assert upstream.seen[:4] == [(path, "real-secret") for path in ("/curl", "/node", "/python", "/repo/info/refs")]
    log = await box.egress_log()
    assert [entry.path for entry in log if entry.verdict == "rewritten"][:3] == ["/curl", "/node", "/python"]
    assert "real-secret" not in repr(log) + (await box.run("env")).stdout
    assert "proxy" not in (await box.run("env")).stdout.lower()


@on_isolating_engines
async def test_an_event_arrives_before_its_response_ends(box, upstream):
    process = await box.spawn("curl -sSN https://api.test/events")
    assert await first_line(process) == "data: first"
    upstream.release.set()
    assert await process.wait() == 0


@on_isolating_engines
async def test_of_two_upstreams_only_the_allowed_one_is_reached(engine, upstream):
    other = Upstream()
    async with serving(other.handle) as port:
        routes = {"api.test": upstream.url, "other.test": f"http://127.0.0.1:{port}"}
        policy = {"mode": "custom", "allowedHosts": ["api.test"]}
        async with LocalSandbox(engine=engine, network=policy, routes=routes).create_session() as box:
            assert (await box.run("curl -sS https://api.test")).stdout == "hello"
            assert (await box.run("curl -fsS https://other.test")).exit_code != 0
            assert ("other.test", "denied") in [(entry.host, entry.verdict) for entry in await box.egress_log()]
    assert not other.seen


@on_isolating_engines
async def test_the_policy_changes_while_it_runs_and_deny_all_stops_dns(box):
    look_up = """python3 -c 'import socket; socket.getaddrinfo("api.test", 80, 2, flags=socket.AI_ADDRCONFIG)'"""
    assert (await box.run(look_up)).exit_code == 0
    await box.set_network_policy({"mode": "deny-all"})
    assert "gaierror" in (await box.run(look_up)).stderr
    for policy in ({"mode": "custom", "allowedHosts": ["api.test"]}, "routes-only"):
        await box.set_network_policy("deny-all")
        assert (await box.run("curl -sS http://api.test:8123")).exit_code == 6
        await box.set_network_policy(policy)
        assert (await box.run("curl -sS http://api.test:8123")).stdout == "hello"


@on_isolating_engines
async def test_allow_all_does_not_include_the_hosts_loopback_until_it_is_named(engine, upstream):
    # With the final dot the name misses the sandbox's own hosts file, and the gateway resolves it.
    fetch = f"""python3 -c 'import urllib.request as u; print(u.urlopen("http://localhost.:{upstream.port}").read())'"""
    async with LocalSandbox(engine=engine).create_session() as box:
        assert (await box.run(f"curl -sS {upstream.url}")).exit_code == 7
        assert (await box.run(fetch)).exit_code != 0
        assert [(entry.host, entry.verdict) for entry in await box.egress_log()] == [("localhost", "denied")]
        assert not upstream.seen
        await box.set_network_policy({"mode": "custom", "allowedHosts": ["localhost"]})
        assert (await box.run(fetch)).stdout == "b'hello'\n"


@on_isolating_engines
async def test_the_guest_takes_no_port_that_a_server_wants(box):
    bind = "import socket; [socket.create_server(('0.0.0.0', port)) for port in (3000, 4000, 8000, 8080)]"
    assert (await box.run(f'python3 -c "{bind}"')).exit_code == 0


@on_engines("bubblewrap")
async def test_a_respx_router_answers(engine):
    router = respx.Router()
    route = router.get("https://api.test/users").respond(json={"users": 2})
    async with LocalSandbox(engine=engine, network="routes-only", routes={"api.test": router}).create_session() as box:
        assert json.loads((await box.run("curl -sS https://api.test/users")).stdout) == {"users": 2}
    assert route.call_count == 1


@on_engines("docker")
async def test_root_cannot_get_round_the_gateway(engine, upstream):
    routes = {"api.test": upstream.url}
    async with LocalSandbox(engine=engine, sudo=True, network="deny-all", routes=routes).create_session() as box:
        assert (await box.run("sudo curl -sS https://api.test")).exit_code == 6
        status = (await box.run("sudo grep CapBnd /proc/self/status")).stdout
        net_admin, sys_admin = 1 << 12, 1 << 21
        assert not int(status.split()[1], 16) & (net_admin | sys_admin)
        assert (await box.run("ls /sys/class/net")).stdout.split().count("eth0") == 0
    assert not upstream.seen


@on_engines("bubblewrap")
async def test_rules_and_policy_outlive_a_stop_and_a_lost_rule_is_an_explicit_error(own_home, provider, upstream):
    async with provider.create_session(session_id="a") as box:
        await box.add_request_transformations([SWAP])
        await box.stop()
        again = await LocalSandbox().resume_session("a")
        assert "denied" in (await again.run("curl -s https://api.test/resumed https://other.test")).stdout
        process = await supervisor()
        process.send_signal(signal.SIGKILL)
        await eventually(lambda: has_exited(process))
        again = await provider.resume_session("a")
        assert (await again.run("curl -s -o /dev/null -w '%{http_code}' https://api.test/lost")).stdout == "502"
        await again.add_request_transformations([SWAP])
        await again.run("curl -sS https://api.test/added")
        assert upstream.seen == [("/resumed", "real-secret"), ("/added", "real-secret")]
        assert await asyncio.to_thread(subprocess.call, ["grep", "-rq", "real-secret", own_home]) == 1
        await again.destroy()


@on_isolating_engines
async def test_any_address_and_port_arrives_as_it_was_dialled(engine, own_home):
    """A stand-in for the supervisor answers, so nothing is really dialled."""

    async def answer(channel, request):
        await channel.write(f"{request['host']}:{request['port']}".encode())

    spec, backend = Spec(engine=engine), engine_named(engine)
    image = await backend.prepare(
        spec, Host(base_image=os.environ.get("HARNESS_BASE_IMAGE"), environment=dict(os.environ)), print
    )
    record = SandboxRecord(name=unique(), spec=spec.model_copy(update={"image": image}), docker_host=backend.address())
    record.directory.mkdir(parents=True)
    await backend.create(record, None, LaunchOptions())
    link = Link("The guest", answer, dialled=True)
    guest = await backend.start(record, LaunchOptions(), link)
    try:
        isolation = {"account": guest.account, "files": {}}
        setup = {"cwd": guest.cwd, "env": guest.env, "inheritEnv": True, "isolation": isolation}
        await link.call({"op": "setup", **setup})
        with link.open({"op": "run", "token": "t", "command": "cat </dev/tcp/192.0.2.7/5432"}) as channel:
            await channel.read_json()
            assert await channel.read() == b"o192.0.2.7:5432"
    finally:
        link.close("done")
        await guest.end()
        await backend.remove(record)

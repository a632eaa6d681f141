"""The sandbox contract as tests.

Subclass `SandboxContract`, and supply the fixtures `provider` (with port 4000 exposed) and `identity` (a new one).
"""

import asyncio
import hashlib
import random
from datetime import UTC, datetime
from functools import partial
from urllib.parse import urlsplit

import pytest
from websockets.asyncio.client import connect

from harness import CapabilityUnsupportedError, HarnessError, RunResult, SandboxError, SandboxInfo, SettingsError
from tests.support.engines import eventually, unique

# Echoes a connection's bytes. One that starts with an HTTP request gets its request line back, or a WebSocket upgrade.
SERVER = r"""
import base64, hashlib, re, socketserver, sys

class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        data = self.request.recv(65536)
        if not data.startswith(b"GET "):
            while data:
                self.request.sendall(data)
                data = self.request.recv(65536)
            return self.request.sendall(b"bye")
        while b"\r\n\r\n" not in data:
            data += self.request.recv(65536)
        body = sys.argv[2].encode() + b" " + data.split()[1]
        if key := re.search(rb"(?i)sec-websocket-key: (\S+)", data):
            accept = base64.b64encode(hashlib.sha1(key[1] + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
            head = b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: " + accept
            self.request.sendall(head + b"\r\n\r\n\x81" + bytes([len(body)]) + body)
            self.request.recv(65536)
        else:
            self.request.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + body)

server = socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print(server.server_address[1], flush=True)
server.serve_forever()
"""


async def start_server(box, port=None, name="server"):
    """Returns the port inside. Where sandboxes share the host's ports, which `bridge_port` 0 says, it is a free one."""
    await box.write_text("server.py", SERVER)
    wanted = port or (0 if box.bridge_port == 0 else 4000)
    process = await box.spawn(f"python3 server.py {wanted} {name}")
    return int(await first_line(process))


async def first_line(process):
    line = b""
    while not line.endswith(b"\n"):
        line += await anext(process.stdout)
    return line.decode().strip()


async def dial(box, port):
    url = urlsplit((await box.port_endpoint(port, "http")).url)
    return await asyncio.open_connection(url.hostname, url.port)


async def http_get(box, port, path="/"):
    reader, writer = await dial(box, port)
    writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
    response = await reader.read()
    writer.close()
    return response.partition(b"\r\n\r\n")[2].decode()


async def has_ended(box, pid):
    return (await box.run(f"kill -0 {pid}")).exit_code != 0


async def listed(provider, name):
    return next((info for info in await provider.list_sandboxes() if info.id == name), None)


class SandboxContract:
    @pytest.fixture
    async def box(self, provider):
        async with provider.create_session() as box:
            yield box

    async def test_run_gives_the_exit_code_and_both_streams(self, box):
        done = await box.run("printf 'é out'; printf err >&2; exit 3")
        assert (done.exit_code, done.stdout, done.stderr) == (3, "é out", "err")
        assert (await box.run("no-such-program")).exit_code == 127
        assert (await box.run("kill -TERM $$")).exit_code == 143
        assert (await box.run("cat")).stdout == ""

    async def test_run_takes_a_directory_and_an_overlay_of_variables(self, box):
        await box.run("mkdir 'a b'")
        done = await box.run('pwd; echo "$X"; command -v ls >/dev/null', working_directory="a b", env={"X": "$y 'z'"})
        assert (done.exit_code, done.stdout) == (0, f"{box.default_working_directory}/a b\n$y 'z'\n")
        assert (await box.run('echo "[$X]"')).stdout == "[]\n"

    async def test_the_directories_are_those_that_commands_see(self, box):
        done = await box.run('pwd; echo "$HOME"')
        assert done.stdout.splitlines() == [await box.default_directory(), await box.home_directory()]

    async def test_large_output_on_both_streams_arrives_whole(self, box):
        done = await box.run("seq 400000 | tee err; cat err >&2")
        assert done.stdout == done.stderr == "".join(f"{n}\n" for n in range(1, 400001))

    async def test_commands_run_side_by_side(self, box):
        results = await asyncio.gather(*(box.run(f"echo {n}") for n in range(30)))
        assert [done.stdout for done in results] == [f"{n}\n" for n in range(30)]

    async def test_spawn_streams_output_while_the_command_runs(self, box):
        process = await box.spawn("echo first; until [ -e go ]; do sleep 0.02; done; echo second; exit 4")
        assert await first_line(process) == "first"
        await box.write_text("go", "")
        assert b"".join([chunk async for chunk in process.stdout]) == b"second\n"
        assert [await process.wait(), await process.wait()] == [4, 4]

    async def test_kill_ends_the_children_too_and_can_be_repeated(self, box):
        process = await box.spawn("sleep 300 & echo $!; wait")
        child = await first_line(process)
        await process.kill()
        await process.kill()
        assert await process.wait() > 128
        await eventually(lambda: has_ended(box, child))

    async def test_cancelling_run_kills_the_command(self, box):
        running = asyncio.create_task(box.run("echo $$ >pid.new; mv pid.new pid; exec sleep 300"))
        pid = await eventually(lambda: box.read_text("pid"))
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        await eventually(lambda: has_ended(box, pid))

    async def test_a_timeout_kills_the_command_with_its_children_and_keeps_the_output(self, box):
        command = "sleep 300 & echo $!; python3 -c 'import os; os.setsid(); print(os.getpid(), flush=True); "
        command += 'os.execlp("sleep", "sleep", "300")\' & printf half >&2; wait'
        for seconds in (0.3, 3, 30):  # a busy machine may not have started both by then
            done = await box.restricted().run(command, timeout=seconds)
            if len(done.stdout.split()) == 2:
                break
        assert (done.timed_out, done.exit_code, done.stderr) == (True, 137, "half")
        for child in done.stdout.split():
            await eventually(partial(has_ended, box, child))
        assert await box.run("echo ok; kill -9 $$", timeout=300) == RunResult(137, "ok\n", "", timed_out=False)
        for bad in (0, -1, float("nan"), "5"):
            with pytest.raises(SettingsError, match="timeout"):
                await box.run("true", timeout=bad)

    async def test_files_are_written_with_their_parents_and_overwritten(self, box):
        path = "new dir/$(x)/ü'.txt"
        await box.write_text(path, "a longer first text")
        await box.write_text(path, "one\r\ntwo\r\nthree")
        assert await box.read_text(f"{box.default_working_directory}/{path}") == "one\r\ntwo\r\nthree"
        assert await box.read_text(path, start_line=2, end_line=9) == "two\r\nthree"
        assert (await box.run("cat new*/*/*")).stdout == "one\r\ntwo\r\nthree"

    async def test_a_missing_file_is_none_and_an_empty_one_is_not(self, box):
        await box.write_bytes("empty", b"")
        assert await box.read_bytes("empty") == b""
        assert await box.read_bytes("missing") is None
        assert await box.read_stream("missing/too") is None

    async def test_binary_files_survive_both_ways(self, box):
        content = random.Random(1).randbytes(5_000_000)
        await box.write_bytes("blob", content)
        assert (await box.run("sha256sum blob || shasum -a 256 blob")).stdout[:64] == hashlib.sha256(
            content
        ).hexdigest()
        assert await box.read_bytes("blob") == content

    async def test_a_port_carries_http_and_websocket_with_the_query_intact(self, box):
        port = await start_server(box)
        assert await http_get(box, port, "/a?b=c") == "server /a?b=c"
        endpoint = await box.port_endpoint(port, "ws")
        async with connect(f"{endpoint.url.rstrip('/')}/?token=a%2Bb", proxy=None) as socket:
            assert await socket.recv() == "server /?token=a%2Bb"

    async def test_a_port_carries_plain_tcp_and_a_half_close(self, box):
        reader, writer = await dial(box, await start_server(box))
        content = random.Random(2).randbytes(5_000_000)
        writer.write(content)
        writer.write_eof()
        assert await reader.read() == content + b"bye"
        writer.close()

    async def test_two_sandboxes_keep_their_ports_and_files_apart(self, provider, box):
        async with provider.create_session() as other:
            ports = [await start_server(box, name="one"), await start_server(other, name="two")]
            assert [await http_get(box, ports[0]), await http_get(other, ports[1])] == ["one /", "two /"]
            await box.write_text("mine", "x")
            assert await other.read_text("mine") is None

    async def test_ports_change_while_it_runs(self, box):
        if box.bridge_port == 0:
            await box.set_ports([5000])
            assert list(box.ports) == [5000]
            return
        await start_server(box, 5000)
        with pytest.raises(CapabilityUnsupportedError, match="5000"):
            await box.port_endpoint(5000)
        await box.set_ports([5000])
        assert (list(box.ports), await http_get(box, 5000)) == ([5000], "server /")
        with pytest.raises(CapabilityUnsupportedError, match="4000"):
            await box.port_endpoint(4000)

    async def test_the_restricted_view_has_commands_and_files_only(self, box):
        view = box.restricted()
        await view.write_text("a", "x")
        assert (await view.run("cat a")).stdout == await box.read_text("a") == "x"
        assert not any(hasattr(view, name) for name in ("stop", "destroy", "port_endpoint", "set_network_policy"))

    async def test_stop_ends_commands_and_resume_finds_the_files(self, provider):
        name = unique()
        async with provider.create_session(session_id=name) as box:
            await box.run('echo work >kept; echo home >"$HOME/kept-too"')
            await box.spawn("while :; do echo >>beats; sleep 0.01; done")
            running = await listed(provider, name)
            assert running.state == "running" and running.created_at <= datetime.now(UTC)
            await box.stop()
            await box.stop()
            assert await listed(provider, name) == SandboxInfo(name, "stopped", running.created_at, None)
            async with provider.resume_session(name) as again:
                assert again.id == box.id
                done = await again.run("rm -f beats; sleep 0.1; cat kept ~/kept-too; ls")
                assert done.stdout.startswith("work\nhome\n") and "beats" not in done.stdout

    async def test_a_detached_sandbox_goes_on_running(self, provider):
        name = unique()
        box = await provider.create_session(session_id=name)
        port = await start_server(box)
        await box.detach()
        async with provider.resume_session(name) as again:
            assert await http_get(again, port) == "server /"

    async def test_a_destroyed_sandbox_cannot_be_used_or_resumed(self, provider):
        name = unique()
        box = await provider.create_session(session_id=name)
        await box.destroy()
        await box.destroy()
        await box.stop()
        with pytest.raises(SandboxError):
            await box.run("true")
        assert await listed(provider, name) is None
        with pytest.raises(HarnessError, match=name):
            await provider.resume_session(name)

    async def test_a_template_is_filled_once_and_each_sandbox_gets_its_own_copy(self, provider, identity):
        calls = []

        async def fill(box):
            calls.append(box)
            await box.write_text("repo/a.txt", "from the template")

        for _ in range(2):
            async with provider.create_session(identity=identity, on_first_create=fill) as box:
                assert await box.read_text("repo/a.txt") == "from the template"
                await box.run("echo changed >>repo/a.txt")
        assert len(calls) == 1

"""The unmodified `vercel-sandbox` against every supported endpoint."""

import asyncio
import json
import subprocess
from contextlib import aclosing, contextmanager
from datetime import timedelta

import pytest
from vercel import sandbox as sdk

from mock_sandbox import LocalSandbox, state
from mock_sandbox.vercel_api import commands
from tests.support.cuttable_proxy import CuttableProxy
from tests.support.engines import eventually, on_engines, unique
from tests.support.programs import force_stop
from tests.support.vercel import client_for


@contextmanager
def refused(status, code, message=""):
    with pytest.raises(sdk.SandboxApiError, match=message or None) as caught:
        yield
    assert (caught.value.status_code, caught.value.code) == (status, code)


async def sh(box, script, **options):
    done = await box.run_process("bash", ["-c", script], capture_output=True, **options)
    return (done.stdout + done.stderr).strip()


def inject(value, **match):
    transform = sdk.NetworkPolicyTransform(headers={"x-api-key": value})
    return sdk.NetworkPolicyRule(
        transform=[transform], match=sdk.NetworkPolicyRequestMatcher(**match) if match else None
    )


@on_engines("docker")
async def test_the_inside_is_as_vercel_documents_it(client):
    box = await client.create_sandbox(env={"A": "sandbox", "B": "sandbox"}, resources=sdk.SandboxResources(vcpus=1))
    assert (box.cwd, box.vcpus, box.memory, box.persistent) == ("/vercel", 1, 2048, True)
    assert await sh(box, "echo $(id -un) $HOME $PWD $A $B", env={"B": "own"}) == "ubuntu /vercel /vercel sandbox own"
    assert await sh(box, "echo $(id -un) $HOME $A", sudo=True) == "root /root sandbox"
    assert await sh(box, "sudo printenv PATH") == await sh(box, "printenv PATH")
    assert await sh(box, "echo $NODE_USE_SYSTEM_CA $PIP_CERT") == "1 /etc/ssl/certs/ca-certificates.crt"
    assert "BEGIN CERTIFICATE" in await box.fs.read_text("/etc/pki/ca-trust/source/anchors/vercel-proxy-ca.pem")
    alice = await box.create_user("alice")
    await alice.fs.write_text("note", "hers")
    assert await sh(alice, "id -un; cat note") == "alice\nhers"


async def test_commands(client):
    box = await client.create_sandbox()
    await box.fs.mkdir("sub")
    done = await box.run_process(
        "sh", ["-c", r"pwd; printf '\377\303'>&2; sleep .1; printf '\251'>&2; exit 3"], cwd="sub", capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (3, "/vercel/sub\n", "\ufffdé")
    assert (await box.run_process("echo", ["$HOME", "a b"], capture_output=True)).stdout == "$HOME a b\n"
    assert (await box.run_process("sleep", ["300"], kill_after=0.1)).returncode == 137
    assert (await box.run_process("wc", ["-c"], input=bytes(3_000_000), capture_output=True)).stdout == "3000000\n"

    cat = await box.create_process("cat", stdin=subprocess.PIPE)
    await cat.stdin.send(b"one\n")
    assert await cat.stdout.readline() == "one\n"
    await cat.terminate()
    assert await cat.wait() == 143
    assert await (await box.get_process(cat.id)).stdout.read() == "one\n"
    assert [process.name for process in await box.query_processes()] == ["sh", "echo", "sleep", "wc", "cat"]

    with refused(400, "executable_not_found"):
        await box.run_process("no-such-program")
    with refused(400, "bad_request", "nowhere"):
        await box.run_process("true", cwd="nowhere")
    with refused(404, "not_found"):
        await box.get_process("cmd_none")


async def test_a_cut_connection_loses_and_repeats_no_output(api, client):
    name = (await client.create_sandbox()).name
    port = int(api.url.rpartition(":")[2])
    async with CuttableProxy(lambda: asyncio.sleep(0, port)) as proxy:
        api.url = proxy.url.replace("ws", "http")
        async with aclosing(client_for(api)) as cuttable:
            box = await cuttable.get_sandbox(name=name)
            process = await box.create_process(
                "bash", ["-c", "echo 1; until [ -e go ]; do sleep .02; done; echo 2; exit 7"]
            )
            assert await process.stdout.readline() == "1\n"
            proxy.cut()
            await (await client.get_sandbox(name=name)).fs.write_text("go", "")
            assert (await process.stdout.read(), await process.wait()) == ("2\n", 7)


async def test_a_write_that_nobody_reads_times_out(client, monkeypatch):
    monkeypatch.setattr(commands, "STDIN_SECONDS", 0.1)
    process = await (await client.create_sandbox()).create_process("sleep", ["300"], stdin=subprocess.PIPE)
    with pytest.raises(sdk.SandboxStdinError) as caught:
        await process.stdin.send(bytes(20_000_000))
    assert caught.value.cause.status_code == 504


async def test_files(client):
    box = await client.create_sandbox()
    async with box.fs.batch(cwd="deep/er") as batch:
        for n in range(100):
            batch.write_text(f"{n}.txt", str(n))
        batch.write_text("0.txt", "#!/bin/sh\necho ran", mode=0o755)
    assert await sh(box, "deep/er/0.txt; cat deep/er/99.txt") == "ran\n99"
    assert await box.fs.read_text("7.txt", cwd="deep/er") == "7"
    await box.fs.rename("deep/er", "moved")
    assert len(await box.fs.listdir("moved")) == 100
    with pytest.raises(sdk.SandboxPathNotFoundError):
        await box.fs.read_bytes("missing")
    with refused(400, "bad_request", "No such file"):
        await box.fs.mkdir("a/b", recursive=False)
    with refused(400, "bad_request", "directory"):
        await box.fs.read_bytes("moved")
    with pytest.raises(sdk.SandboxFilesystemWriteError):
        await box.fs.write_text("/usr/x", "")


async def test_stop_resume_fork_and_delete(client):
    name = unique()
    box, created = await client.get_or_create_sandbox(name=name, env={"A": "1"}, ports=[3000], tags={"k": "v"})
    with refused(400, "bad_request", "already exists"):
        await client.create_sandbox(name=name)
    first = box.current_session
    await box.fs.write_text("kept", "saved")
    await box.stop()
    await first.stop()
    assert (created, box.status, (await first.refresh()).status) == (True, "stopped", "stopped")
    with refused(410, "sandbox_stopped"):
        await first.run_process("true")

    await box.fs.write_text("later", "")  # resumes by itself
    assert [session.status for session in await box.list_sessions(page_size=1)] == ["running"]
    assert [session.id async for session in client.query_sessions(name=name, page_size=1)] == [
        box.current_session_id,
        first.id,
    ]
    fork = await client.fork_sandbox(source_sandbox=name, tags={"k": "w"})
    assert (await sh(fork, "ls; echo $A"), fork.tags, fork.routes[0].port) == ("kept\n1", {"k": "w"}, 3000)

    await box.update(ports=[4000, 5000], env={"A": "2"}, execution_time_limit=600, persistent=False)
    assert ([route.port for route in box.routes], await sh(box, "echo $A")) == ([4000, 5000], "2")
    assert (box.execution_time_limit, box.persistent, box.tags) == (timedelta(seconds=600), False, {"k": "v"})
    await box.destroy()
    with refused(404, "not_found"):
        await client.get_sandbox(name=name)


async def test_lists_are_filtered_sorted_and_paged_while_they_shrink(client):
    prefix = unique()
    for letter in "bca":
        await client.create_sandbox(name=f"{prefix}-{letter}", tags={prefix: "x:" + letter}, persistent=False)

    async def letters(query):
        return "".join(
            [box.name[-1] async for box in client.query_sandboxes(query=query, page_size=2) if prefix in box.name]
        )

    assert await letters(sdk.SandboxQueryByCreatedAt()) == "acb"
    assert await letters(sdk.SandboxQueryByCreatedAt(tag=sdk.TagFilter(key=prefix, value="x:c"))) == "c"
    by_name = sdk.SandboxQueryByName(name_prefix=prefix, sort_order="asc")
    assert [(await box.destroy()).name[-1] async for box in client.query_sandboxes(query=by_name, page_size=1)] == list(
        "abc"
    )


async def test_snapshots(client):
    box = await client.create_sandbox(snapshot_retention=sdk.SnapshotRetention(count=2))
    taken = []
    for text in "abc":
        await box.fs.write_text("f", text)
        taken.append(await box.snapshot(expiration=0))
    assert (taken[2].parent_id, taken[2].expires_at) == (taken[1].id, None)
    assert [one.status for one in await box.list_snapshots()] == ["created", "created", "deleted"]

    await box.update(current_snapshot_id=taken[1].id)
    assert await box.fs.read_text("f") == "b"
    copy = await client.create_sandbox(source=sdk.SnapshotSource(snapshot_id=taken[2].id))
    assert (await (await client.get_snapshot(snapshot_id=taken[2].id)).delete()).status == "deleted"
    assert await copy.fs.read_text("f") == "c"
    with refused(410, "snapshot_not_found"):
        await client.create_sandbox(source=sdk.SnapshotSource(snapshot_id=taken[2].id))

    await box.stop()
    await LocalSandbox.delete_snapshot(box.current_snapshot_id)  # as `harness sandbox prune` would
    fresh, created = await client.get_or_create_sandbox(name=box.name)
    assert (created, await fresh.fs.exists("f")) == (True, False)
    saved = await fresh.snapshot()
    await fresh.destroy(delete_orphan_snapshots=True)
    assert state.Snapshot.find(saved.id) is None


async def test_the_timeout_stops_and_saves_a_session_and_can_be_extended(client):
    box = await client.create_sandbox(execution_time_limit=0.2)

    async def saved():
        return (await client.get_sandbox(name=box.name)).current_snapshot_id

    await eventually(saved)
    other = await client.create_sandbox(execution_time_limit=100)
    assert (await other.extend_execution_time_limit(20)).execution_time_limit == timedelta(seconds=120)
    with refused(400, "sandbox_timeout_invalid"):
        await other.extend_execution_time_limit(timedelta(days=1))


async def test_a_sandbox_whose_guest_is_lost_is_resumed_with_its_files(client):
    box = await client.create_sandbox()
    await box.fs.write_text("kept", "yes")
    first = box.current_session_id
    await force_stop(first)
    assert (await box.fs.read_text("kept"), box.current_session_id != first) == ("yes", True)


async def test_network_policy(client):
    tea = sdk.NetworkPolicyRule(
        match=sdk.NetworkPolicyRequestMatcher(path=sdk.NetworkPolicyMatcher.exact("/tea")),
        response=sdk.NetworkPolicyResponse(418, body="teapot", content_type="text/plain"),
    )
    policy = sdk.NetworkPolicy.custom({"api.example.test": [tea, inject("hunter2", method=["GET"])]})
    box = await client.create_sandbox(network_policy=policy)
    [rule] = box.network_policy.injection_rules
    assert (rule.header_names, rule.match_dimensions) == (("x-api-key",), ("method",))
    assert box.network_policy.response_rules[0].status_code == 418
    assert "hunter2" not in json.dumps(box.raw)
    assert await sh(box, "curl -sS https://api.example.test/tea") == "teapot"
    assert "over TLS only" in await sh(box, "curl -sS http://api.example.test/")
    assert "Could not resolve" in await sh(box, "curl -sS https://other.example.test/")

    await box.stop()
    assert "hunter2" in await sh(box, "curl -sS https://api.example.test/")
    await box.update(network_policy=sdk.NetworkPolicy.deny_all())
    assert "Could not resolve" in await sh(box, "curl -sS https://api.example.test/")
    with refused(400, "bad_request", "line break"):
        await box.update(network_policy=sdk.NetworkPolicy.custom({"a.test": [inject("a\r\nb: c")]}))


class TestSources:
    @pytest.fixture
    def routes(self, sources_url):
        return {"git.example.test": sources_url}

    @pytest.mark.parametrize(
        ("options", "expected"),
        [
            ({}, "two trunk 2"),
            ({"depth": 1}, "two trunk 1"),
            ({"revision": "one"}, "one 1"),
            ({"revision": "one", "depth": 1}, "one 1"),
        ],
    )
    async def test_git(self, client, options, expected):
        source = sdk.GitSource(url="https://git.example.test/repo.git", username="me", password="hunter2", **options)
        box = await client.create_sandbox(source=source, network_policy=sdk.NetworkPolicy.deny_all())
        assert await sh(box, "echo $(cat file.txt; git branch --show-current; git rev-list --count HEAD)") == expected
        assert await sh(box, "grep -rl 'hunter2\\|bWU6' .") == ""

    async def test_a_tarball_and_a_source_that_fails(self, client):
        name = unique()
        with refused(400, "bad_request", "403"):
            await client.create_sandbox(name=name, source=sdk.GitSource(url="https://git.example.test/repo.git"))
        box = await client.create_sandbox(name=name, source=sdk.TarballSource(url="https://git.example.test/app.tgz"))
        assert await box.fs.read_text("file.txt") == "two\n"


async def test_what_is_not_supported_says_so(api, client):
    box = await client.create_sandbox()
    forward = sdk.NetworkPolicy.custom({"a.test": [sdk.NetworkPolicyRule(forward_url="https://b.test")]})
    for call in (
        client.get_or_create_drive(name="d"),
        asyncio.ensure_future(client.create_sandbox(mounts={"/data": "d"})),
        box.update(network_policy=forward),
    ):
        with refused(400, "not_supported"):
            await call
    with refused(400, "bad_request", "--image mine=IMAGE"):
        await client.create_sandbox(image="mine")
    with refused(400, "bad_request", "15"):
        await client.create_sandbox(ports=list(range(3000, 3016)))
    async with aclosing(client_for(api, "wrong")) as stranger:
        with refused(403, "forbidden"):
            await stranger.get_sandbox(name=box.name)

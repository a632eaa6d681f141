"""Bad requests get the API's own error shape, and the server carries on."""

import io
import shutil
import tarfile

import aiohttp
import pytest

from harness import SandboxError, limits
from mock_sandbox import VercelApi
from mock_sandbox.vercel_api import records, server, snapshots
from mock_sandbox.vercel_api.inputs import DAY_MS
from mock_sandbox.vercel_api.records import ApiSandbox, ApiSnapshot
from tests.support import needs
from tests.support.vercel import client_for

FORMATS = needs.ROOT / "tests" / "formats"


@pytest.fixture
async def call(api):
    async with aiohttp.ClientSession(api.url, headers={"authorization": f"Bearer {api.token}"}) as session:

        async def call(method, path, **options):
            async with session.request(method, f"/v2/sandboxes{path}", **options) as response:
                body = await response.json()
            if response.ok:
                return body
            assert body["error"]["message"]
            return response.status, body["error"]["code"]

        yield call


@pytest.fixture
async def session(call):
    return "/sessions/" + (await call("POST", "", json={"__private": 1}))["session"]["id"]


def archive(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, fields in members:
            member = tarfile.TarInfo(name)
            for field, value in fields.items():
                setattr(member, field, value)
            tar.addfile(member, io.BytesIO(bytes(member.size)))
    return buffer.getvalue()


async def chunked(size):
    yield bytes(size)


async def test_bad_requests(call):
    bad, forbidden, large = (400, "bad_request"), (403, "forbidden"), (413, "payload_too_large")
    for method, path, options, expected in [
        ("POST", "", {"data": "{nope"}, bad),
        ("POST", "", {"data": b"\xff"}, bad),
        ("POST", "", {"data": "[" * 100_000}, bad),
        ("POST", "", {"json": []}, bad),
        ("POST", "", {"json": {"ports": ["x"]}}, bad),
        ("POST", "", {"json": {"name": "a\x1b[2J"}}, bad),
        ("POST", "", {"json": {"name": "sessions"}}, bad),
        ("POST", "", {"json": {"networkPolicy": {"alow": []}}}, bad),
        ("POST", "", {"json": {"source": {"type": "git", "url": "x", "revision": "--upload-pack=x"}}}, bad),
        ("POST", "", {"data": io.BytesIO(bytes(server.BODY_BYTES + 1))}, large),
        ("POST", "", {"data": chunked(server.BODY_BYTES + 1)}, large),
        ("GET", "?limit=0", {}, bad),
        ("GET", "?cursor=zz", {}, bad),
        ("GET", "", {"headers": {"authorization": "Bearer wrong"}}, forbidden),
        ("GET", "", {"headers": {"authorization": "é"}}, forbidden),
        ("GET", "", {"headers": {"host": "127.0.0.1.example.test"}}, forbidden),
        ("GET", "", {"headers": {"origin": "http://localhost:1"}}, forbidden),
        ("GET", "/a/b/c", {}, (404, "not_found")),
        ("GET", "/..%2F..%2Fx", {}, (404, "not_found")),
        ("POST", "/sessions/none/cmd", {"json": {"command": "true"}}, (404, "not_found")),
        ("PUT", "", {}, (405, "method_not_allowed")),
    ]:
        assert await call(method, path, **options) == expected, (method, path, str(options)[:100])
    assert "sandboxes" in await call("GET", "")


async def test_a_bad_archive_writes_nothing(call, session, monkeypatch):
    good = ("good", {"size": 1})
    for body in (
        archive(good, ("../up", {})),
        archive(good, ("a/../../up", {})),
        archive(good, ("/tmp/up", {})),
        archive(good, ("link", {"type": tarfile.SYMTYPE, "linkname": "/"})),
        archive(good, ("long", {"size": 9_000_000}))[:4000],
        b"not an archive",
        b"",
    ):
        assert await call("POST", f"{session}/fs/write", data=body) == (400, "bad_request")
    with monkeypatch.context() as patch:
        patch.setattr(limits, "FILE_BYTES", 1000)
        bomb = archive(good, ("bomb", {"size": 9_000_000}))
        assert await call("POST", f"{session}/fs/write", data=bomb) == (413, "limit_exceeded")
    assert await call("POST", f"{session}/fs/read", json={"path": "good"}) == (404, "not_found")
    assert await call("POST", f"{session}/fs/write", data=archive(good, ("dir", {"type": tarfile.DIRTYPE}))) == {}
    assert await call("POST", f"{session}/fs/mkdir", json={"path": "dir/sub"}) == {}


async def test_a_missing_program_is_told_from_a_missing_directory(call, session):
    assert await call("POST", f"{session}/cmd", json={"command": "nowhere"}) == (400, "executable_not_found")
    for program in ("true", "/nowhere"):
        assert await call("POST", f"{session}/cmd", json={"command": program, "cwd": "/nowhere"}) == (
            400,
            "bad_request",
        )


async def test_stdin_skips_what_a_retry_repeats(call, session, client):
    async def start(**options):
        return (await call("POST", f"{session}/cmd", json={"command": "cat", **options}))["command"]

    command = await start(attachStdin=True)
    stdin = f"{session}/cmd/{command['id']}/stdin"
    assert (await call("POST", stdin, json={"data": "YWI=", "offset": 0}))["bytesWritten"] == 2  # ab
    assert await call("POST", stdin, json={"data": "eA==", "offset": 9}) == (400, "bad_request")
    for _ in range(2):
        assert (await call("POST", stdin, json={"data": "YmM=", "offset": 1, "close": True}))["bytesWritten"] == 3  # bc
    for closed in (stdin, f"{session}/cmd/{(await start())['id']}/stdin"):
        assert await call("POST", closed, json={"data": "eA=="}) == (400, "command_stdin_unavailable")
    box = await client.get_sandbox(name=(await call("GET", session))["session"]["sourceSandboxName"])
    assert await (await box.get_process(command["id"])).stdout.read() == "abc"


async def test_a_stopping_sandbox_says_so(call, session, monkeypatch):
    take, answers = snapshots.take, []

    async def watched(*arguments):
        answers.append(await call("GET", f"{session}/cmd"))
        return await take(*arguments)

    monkeypatch.setattr(snapshots, "take", watched)
    await call("POST", f"{session}/stop")
    assert [*answers, await call("GET", f"{session}/cmd")] == [(422, "sandbox_stopping"), (410, "sandbox_stopped")]


async def test_two_servers_share_what_is_stopped_and_not_what_runs(engine, client):
    box = await client.create_sandbox()
    await box.fs.write_text("file", "shared")
    async with VercelApi(engine=engine) as other_api:
        other = client_for(other_api)
        seen = await other.get_sandbox(name=box.name)
        with pytest.raises(Exception, match="under another"):
            await seen.fs.read_text("file")
        await box.stop()
        assert await seen.fs.read_text("file") == "shared"
        await other.aclose()


async def test_stored_records_open_expire_and_are_refused_when_newer(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_HOME", str(tmp_path))
    monkeypatch.setenv("HARNESS_SUPERVISOR_LINGER", "1")
    shutil.copy(FORMATS / "vercel-sandbox-v1.json", ApiSandbox.path_of("sample"))
    shutil.copy(FORMATS / "vercel-snapshot-v1.json", ApiSnapshot.path_of("snap_sample"))
    sandbox, snapshot = ApiSandbox.find("sample").view(), ApiSnapshot.find("snap_sample").view()
    assert sandbox["networkPolicy"]["injectionRules"] == [{"domain": "a.test", "headerNames": ["x-api-key"]}]
    assert ApiSandbox.find("sample").options.env == {"A": "1"}
    assert (sandbox["currentSnapshotId"], snapshot["status"]) == (snapshot["id"], "created")

    monkeypatch.setattr(records.time, "time_ns", lambda: (snapshot["expiresAt"] + DAY_MS) * 1_000_000)
    async with VercelApi(engine="process"):
        assert (ApiSnapshot.find("snap_sample").status, ApiSandbox.find("sample")) == ("deleted", None)

    ApiSandbox.path_of("newer").write_text('{"version": 2}')
    with pytest.raises(SandboxError, match="version 2"):
        ApiSandbox.find("newer")

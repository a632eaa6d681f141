"""`ProjectSource`: a folder or a repository in, and a patch out."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from harness import GitError, ProjectSource, SandboxError, SettingsError

COMMIT = "git add -A; git -c user.name=a -c user.email=a@b commit -qm"
IN_ANOTHER_PROCESS = """
import sys
from harness.sync import ProjectSource
from mock_sandbox.sync import LocalSandbox

box = LocalSandbox().resume_session(sys.argv[2])
sys.stdout.buffer.write(ProjectSource(sys.argv[1], ref="main").patch_from(box, "w").data)
box.destroy()
"""


@pytest.fixture
def repository(user):
    user.write({"a.txt": "one\n", "gone": "x", ".gitignore": "*.log\n"})
    user.sh(f"git init -qb main; {COMMIT} first; git tag v1; echo two >>a.txt; {COMMIT} second")
    return user


def apply(side, data):
    subprocess.run(["git", "apply"], input=data, cwd=side.root, check=True)


@pytest.mark.parametrize("work_dir", ["w", "."])
async def test_a_folder_goes_in_and_its_patch_applies(rig, work_dir):
    rig.agent.root.rmdir()
    rig.user.write({"a.txt": "one\n", "gone": "x", ".gitignore": "*.log\n", "mine.log": "private"})
    assert await ProjectSource(rig.user.root).copy_to(rig.box, work_dir) == {}
    assert (await ProjectSource(rig.user.root).patch_from(rig.box, work_dir)).data == b""
    edit = r"test ! -e mine.log && echo two >>a.txt && rm gone && printf '\0\377' >new && echo x >out.log"
    assert (await rig.box.run(edit, working_directory=work_dir)).exit_code == 0
    source = ProjectSource(str(rig.user.root))
    patch, same = await asyncio.gather(*(source.patch_from(rig.box, work_dir) for _ in range(2)))
    assert [(change.path, change.kind) for change in patch.changes] == [
        ("a.txt", "modified"),
        ("gone", "deleted"),
        ("new", "added"),
    ]
    assert (same, patch.left, patch.complete, patch.commit) == (patch, ["out.log"], False, None)
    assert "+two" in patch.text and rig.user.files()["a.txt"] == "one\n"
    apply(rig.user, patch.data)
    assert rig.user.files() == {"a.txt": "one\ntwo\n", "new": "\0\xff", ".gitignore": "*.log\n", "mine.log": "private"}


@pytest.mark.slow
async def test_a_url_is_fetched_with_a_login_that_stays_outside_and_another_process_gets_the_patch(rig, repository):
    async def serve(request):
        if request.headers.get("Authorization") != "Basic bWU6aHVudGVyMi10b2tlbg==":
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Basic"})
        return web.FileResponse(repository.root / ".git" / request.match_info["path"])

    app = web.Application()
    app.router.add_get("/r/{path:.*}", serve)
    repository.sh("git update-server-info")
    async with TestServer(app) as server:
        url = f"http://me:hunter2-token@127.0.0.1:{server.port}/r"
        with pytest.raises(GitError, match="Cannot fetch nope from http://127") as refusal:
            await ProjectSource(url, ref="nope").copy_to(rig.box, "w")
        source = ProjectSource(url, ref="main")
        await source.copy_to(rig.box, "w")
        assert rig.agent.sh("git branch --show-current; git log --format=%s; git status -s") == "main\nsecond\nfirst\n"
        assert not rig.agent.sh("grep -rl hunter2 .. || true") and "hunter2" not in f"{source!r} {refusal.value}"
        rig.agent.sh(f"echo three >>a.txt; {COMMIT} third; echo new >b.txt")

        repository.sh(f"echo later >a.txt; {COMMIT} later; git update-server-info")
        await source.copy_to(rig.box, "w")
        await rig.box.stop()
        other = await asyncio.create_subprocess_exec(
            sys.executable, "-c", IN_ANOTHER_PROCESS, url, rig.box.id, stdout=-1
        )
        data, _ = await other.communicate()
    repository.sh("git checkout -q HEAD~")
    apply(repository, data)
    assert (repository.files()["a.txt"], repository.files()["b.txt"]) == ("one\ntwo\nthree\n", "new\n")


@pytest.mark.parametrize("ref", ["v1", "short id"])
async def test_a_ref_gives_that_commit_and_nothing_later(rig, repository, ref):
    commit = repository.sh("git rev-parse v1").strip()
    repository.write({"untracked": "x"})
    source = ProjectSource(repository.root, ref=commit[:8] if ref == "short id" else ref)
    await source.copy_to(rig.box, "w")
    assert rig.agent.sh("ls; cat a.txt; git log --all --format=%s") == "a.txt\ngone\none\nfirst\n"
    patch = await source.patch_from(rig.box, "w")
    assert (patch.commit, patch.data, patch.complete) == (commit, b"", True)
    with pytest.raises(SettingsError, match="another source or ref"):
        await ProjectSource(repository.root, ref="main").patch_from(rig.box, "w")


async def test_what_cannot_be_used_is_refused_by_name(rig):
    for ref in ("", "--upload-pack=x", "a:b", "refs/*"):
        with pytest.raises(SettingsError, match="ref must name"):
            ProjectSource(".", ref=ref)
    with pytest.raises(SettingsError, match="missing"):
        await ProjectSource(rig.top / "missing").copy_to(rig.box, "w")
    with pytest.raises(SettingsError, match="copy_to first"):
        await ProjectSource(rig.user.root).patch_from(rig.box, "w")


@pytest.mark.parametrize("name", ["../outside", "/outside", ".git/config"])
async def test_a_record_that_names_a_path_outside_the_project_is_refused(rig, name):
    rig.user.write({"a": "x"})
    source = ProjectSource(rig.user.root)
    await source.copy_to(rig.box, "w")
    [path] = Path(rig.box.default_working_directory).glob(".harness-project-*")
    record = json.loads(path.read_text())
    record["baseline"]["entries"][name] = record["baseline"]["entries"]["a"]
    path.write_text(json.dumps(record))
    with pytest.raises(SandboxError, match="damaged"):
        await source.patch_from(rig.box, "w")

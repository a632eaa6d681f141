"""A mount is the sandbox user's, whoever runs the engine and whoever runs us."""

import os
import shlex
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.errors import SandboxError
from mock_sandbox import LocalSandbox, Mount
from mock_sandbox.state import SandboxRecord
from tests.support.programs import containers_of

pytestmark = pytest.mark.slow

COMMIT = "git -c user.name=A -c user.email=a@a.test commit -qm work"
SET_BITS = """
import os, stat
open("plain", "w").close()
for bit in (stat.S_ISUID, stat.S_ISGID):
    for attempt in (
        lambda: os.chmod("plain", bit | 0o755),
        lambda: os.chmod("plain", bit | 0o755, dir_fd=os.open(".", os.O_RDONLY)),
        lambda: os.fchmod(os.open("plain", os.O_RDONLY), bit | 0o755),
        lambda: os.open("opened", os.O_CREAT, bit | 0o755),
        lambda: os.mknod("node", stat.S_IFREG | bit | 0o755),
    ):
        try:
            attempt()
        except PermissionError:
            print("refused")
os.chmod("plain", 0o751)
"""


def on_host(command, folder=None):
    return subprocess.check_output(f"set -e; {command}", shell=True, cwd=folder, text=True)


@pytest.fixture
def project(api):
    """A private repository. It is not under `tmp_path`, whose parents a rootless engine may be unable to enter."""
    with tempfile.TemporaryDirectory() as folder:
        on_host(f"git init -q; echo old >a; chmod 600 a; git add a; {COMMIT}", folder)
        yield Path(folder)


@pytest.fixture
def as_root(info):
    if os.getuid() or info.rootless:
        pytest.skip("concerns root on a rootful engine")


def mounting(folder, *others, **settings):
    mounts = [Mount(source=folder, target="project", read_only=False), *others]
    return LocalSandbox(engine="docker", mounts=mounts, **settings)


def owners(folder):
    return {(path.lstat().st_uid, path.lstat().st_gid) for path in (folder, *folder.rglob("*"))}


async def succeeds(box, command):
    done = await box.run(f"set -e; {command}")
    assert (done.exit_code, done.stderr) == (0, "")
    return done.stdout


async def test_the_agent_can_write_and_commit_and_the_files_stay_the_users(project, info):
    provider = mounting(project)
    async with provider.create_session() as box:
        await box.write_text("project/new/b", "new")
        await succeeds(box, f"cd project; echo more >>a; git add .; {COMMIT}")
        assert await succeeds(box, "whoami; grep ^Cap /proc/self/status | cut -f2 | uniq") == f"sandbox\n{'0' * 16}\n"
        if info.is_podman or not info.rootless:
            assert await succeeds(box, "id -u") != "0\n"
            assert (await box.run("touch /usr/bin/new")).exit_code != 0
        await box.stop()
        async with provider.resume_session(box.id) as again:
            assert await succeeds(again, "cd project; touch c; git status --short") == "?? c\n"
    assert owners(project) == {(os.getuid(), os.getgid())}
    assert stat.S_IMODE(project.stat().st_mode) == 0o700
    assert on_host("git show HEAD:a", project) == "old\nmore\n"


async def test_a_private_mount_can_be_read_and_stays_read_only_inside_a_writable_one(project):
    inner = Mount(source=project / ".git", target="project/.git")
    async with mounting(project, inner, Mount(source=project, target="/copy")).create_session() as box:
        assert await succeeds(box, "cat /copy/a; cd project; git log --format=%s") == "old\nwork\n"
        for path in ("project/.git/new", "/copy/new"):
            with pytest.raises(SandboxError, match="Read-only"):
                await box.write_text(path, "")


async def test_the_places_of_mounts_inside_a_writable_one_are_the_users(project):
    folder = Mount(source=project / ".git", target="project/new/folder")
    file = Mount(source=project / "a", target="project/other/file")
    async with mounting(project, folder, file).create_session() as box:
        assert await succeeds(box, "cd project; touch new/b; test -f new/folder/HEAD; cat other/file") == "old\n"
    assert owners(project) == {(os.getuid(), os.getgid())}


async def test_the_folders_above_a_mount_are_the_users_within_its_home_and_work_directory(project):
    mounts = [Mount(source=project, target=path) for path in ("/home/sandbox/.cache/pip", "src/deep/p", "/opt/new/p")]
    async with LocalSandbox(engine="docker", mounts=mounts).create_session() as box:
        await succeeds(box, "touch ~/.cache/a src/a src/deep/a; test ! -w /opt/new")


async def test_sudo_works_beside_a_writable_mount(project):
    async with mounting(project, sudo=True).create_session() as box:
        assert await succeeds(box, "touch project/b; sudo touch /etc/new; sudo id -u") == "0\n"
    assert owners(project) == {(os.getuid(), os.getgid())}


async def test_templates_and_snapshots_serve_sandboxes_with_and_without_mounts(project, identity):
    async def fill(box):
        await succeeds(box, 'mkdir -m 700 ~/tools; echo made >~/tools/a; touch "$UV_CACHE_DIR/a"')

    change = "echo more >>~/tools/a; touch ~/tools/b; cat ~/tools/a"
    for provider in (mounting(project), LocalSandbox(engine="docker")):
        async with provider.create_session(identity=identity, on_first_create=fill) as box:
            assert await succeeds(box, change) == "made\nmore\n"
            await box.stop()
            await box.snapshot(f"{identity}-{box.id}")
            await box.destroy()
    async with mounting(project, snapshot=f"{identity}-{box.id}").create_session() as box:
        assert await succeeds(box, f"touch project/b; {change}") == "made\nmore\nmore\n"
    assert owners(project) == {(os.getuid(), os.getgid())}


async def test_a_snapshot_of_another_uid_becomes_the_users_but_no_mount_does(project, identity):
    async with LocalSandbox(engine="docker", sudo=True).create_session() as box:
        await succeeds(box, "mkdir -m 700 own; touch own/a; ln -s /etc/passwd own/link")
        to_root = "sed -i -E 's/^(sandbox:.):[0-9]+/\\1:0/' /etc/passwd; chown -hR 0 own"
        await succeeds(box, f"sudo sh -c {shlex.quote(to_root)}")
        await box.stop()
        await box.snapshot(identity)
        await box.destroy()
    async with mounting(project, snapshot=identity).create_session() as box:
        await succeeds(box, "echo more >>own/a; test $(stat -c %u /etc/passwd) = 0")
    assert owners(project) == {(os.getuid(), os.getgid())}


async def test_a_sandbox_of_an_earlier_release_resumes_as_the_user_that_it_had(api, own_home):
    provider = LocalSandbox(engine="docker")
    async with provider.create_session() as box:
        await box.write_text("work", "kept")
        await box.stop()
        SandboxRecord.find(box.id).model_copy(update={"container_user": None}).save()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_CERT_PATH", "unused")  # for another supervisor, which reads the record anew
        async with provider.resume_session(box.id) as again:
            assert await succeeds(again, "cat work; id -u; touch work") == f"kept{os.getuid() or 1000}\n"
    assert not containers_of(own_home)


async def test_root_lends_a_folder_of_another_user_as_that_user(project, as_root):
    on_host("chown -R 1234:5678 .", project)
    async with mounting(project).create_session() as box:
        await succeeds(box, f"cd project; touch b; git add b; {COMMIT}")
    assert owners(project) == {(1234, 5678)}


async def test_no_setuid_file_of_roots_can_be_made(project, as_root):
    async with mounting(project).create_session() as box:
        await box.write_text("set_bits.py", SET_BITS)
        assert await succeeds(box, "cd project; python3 ../set_bits.py") == "refused\n" * 10
    assert stat.S_IMODE((project / "plain").stat().st_mode) == 0o751
    assert not any(path.stat().st_mode & 0o6000 for path in project.iterdir())


async def test_roots_private_files_stay_closed_in_a_read_only_mount_that_is_open(project, as_root):
    project.chmod(0o755)
    async with mounting(project / ".git", Mount(source=project, target="/open")).create_session() as box:
        assert "Permission denied" in (await box.run("cat /open/a")).stderr


async def test_a_mount_that_cannot_be_mapped_must_be_writable_as_it_is(project, as_root):
    on_host(f"mount -t ramfs -o mode=755 none {project}")  # it has no ID mapping
    try:
        with pytest.raises(SandboxError, match=rf"cannot write to {project}.*let uid 1000 write"):
            await mounting(project).create_session()
        project.chmod(0o777)
        async with mounting(project).create_session() as box:
            await succeeds(box, "touch project/b")
    finally:
        on_host(f"umount {project}")

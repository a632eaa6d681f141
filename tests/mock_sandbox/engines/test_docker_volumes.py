"""The volumes that an image declares are part of a sandbox's files."""

import re

import pytest

from mock_sandbox import LocalSandbox, Mount
from mock_sandbox.state import SandboxRecord
from tests.support.engines import unique

FILL = """set -e; cd /data
rm seed; echo rows >db; chown 12:34 db; chmod 4750 db; ln db hard; ln -s db soft; echo deep >inner/file
chown 56:78 .; chmod 1775 .
"""
LIST = "cd /data; find . -path ./mine -prune -o -printf '%p %y %U:%G %m\\n' | LC_ALL=C sort; cat hard inner/file"
FILLED = """\
. d 56:78 1775
./db f 12:34 4750
./hard f 12:34 4750
./inner d 0:0 755
./inner/file f 0:0 644
./soft l 0:0 777
rows
deep
"""


@pytest.fixture
async def image(api, default_image):
    """It has a volume with a file in it, and another volume inside that."""
    seed = ["sh", "-c", "mkdir -p /data/inner; touch /data/seed"]
    container = api.create_container(default_image, seed, host_config={"NetworkMode": "none"})
    api.start(container)
    api.wait(container)
    api.commit(container, name := unique(), changes="VOLUME /data /data/inner")
    api.remove_container(container)
    yield name
    api.remove_image(name)


def volumes_of(api, box):
    mounts = api.inspect_container(f"harness-kit-{SandboxRecord.find(box.id).key}")["Mounts"]
    return {mount["Name"] for mount in mounts if mount["Type"] == "volume"}


async def as_root(box, script):
    process = await box.spawn(script, user="root")
    output = b"".join([chunk async for chunk in process.stdout]).decode()
    assert await process.wait() == 0
    return output


async def test_a_snapshot_has_the_volumes_as_they_were_and_not_the_mounts_inside(api, info, image, identity, tmp_path):
    (tmp_path / "secret").write_text("the user's")
    settings = {"engine": "docker", "image": image, "sudo": True, "network": "deny-all"}
    mounts = [Mount(source=str(tmp_path), target="/data/mine")]
    async with LocalSandbox(**settings, mounts=mounts).create_session() as box:
        await as_root(box, FILL)
        if not info.can_pause:
            await box.stop()
        await box.snapshot(identity)
        if info.can_pause:
            assert await as_root(box, LIST) == FILLED
        made = volumes_of(api, box)
        await box.destroy()

    provider = LocalSandbox(**settings, snapshot=identity)
    box = await provider.create_session()
    await box.stop()
    box = await provider.resume_session(box.id)
    try:
        expected = FILLED
        if info.is_podman:  # files become the user's, and a volume's own folder gets the owner that the image gives it
            owner = (await box.run("printf $(id -u):$(id -g)")).stdout
            expected = re.sub(r"(?<=[fl] )\d+:\d+", owner, FILLED).replace("56:78", "0:0")
        assert await as_root(box, f"{LIST}; ls -A mine") == expected
        made |= volumes_of(api, box)
    finally:
        await box.destroy()
    assert len(made) == 4
    assert not made & {volume["Name"] for volume in api.volumes()["Volumes"] or ()}


async def test_a_template_has_the_volumes_and_never_fills_a_mount(image, identity, tmp_path):
    async def fill(box):
        await box.run("sudo sh -c 'echo rows >/data/db; echo deep >/data/inner/file'")

    settings = {"engine": "docker", "image": image, "sudo": True, "network": "deny-all"}
    async with LocalSandbox(**settings).create_session(identity=identity, on_first_create=fill):
        pass
    mounts = [Mount(source=str(tmp_path), target="/data/inner", read_only=False)]
    async with LocalSandbox(**settings, mounts=mounts).create_session(identity=identity, on_first_create=fill) as box:
        assert await as_root(box, "cat /data/db") == "rows\n"
    assert not list(tmp_path.iterdir())

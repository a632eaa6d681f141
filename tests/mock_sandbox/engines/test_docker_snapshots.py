"""Snapshots as images, and what is left of them."""

import pytest

from harness.errors import CapabilityUnsupportedError
from mock_sandbox import LocalSandbox, state
from mock_sandbox.engines import docker_names
from mock_sandbox.engines.docker_leftovers import remove_leftovers
from mock_sandbox.state import Snapshot
from tests.support.engines import unique
from tests.support.marks import soak
from tests.support.programs import containers_of

pytestmark = pytest.mark.slow


def images_of(api, home):
    return api.images(all=True, filters={"label": f"harness-kit.home={home}"})


def volumes_of(api, home):
    return api.volumes(filters={"label": f"harness-kit.home={home}"})["Volumes"] or []


async def save(name, source=None):
    box = await LocalSandbox(engine="docker", snapshot=source).create_session()
    await box.write_text(name, name)
    await box.stop()
    await box.snapshot(name)
    await box.destroy()


@pytest.mark.parametrize("megabytes", [20, soak(2048)])
async def test_a_large_snapshot_leaves_its_sandbox_alive(info, identity, megabytes):
    async with LocalSandbox(engine="docker").create_session() as box:
        checksum = await box.run(f"head -c {megabytes}M /dev/urandom | tee big | cksum")
        sleeper = await box.spawn("read line; echo $line", stdin=True)
        if info.can_pause:
            assert (await box.snapshot(identity)).size >= megabytes * 2**20
            async with LocalSandbox(engine="docker", snapshot=identity).create_session() as copy:
                assert await copy.run("cksum <big") == checksum
        else:
            with pytest.raises(CapabilityUnsupportedError, match="stop it before the snapshot"):
                await box.snapshot(identity)
        await sleeper.write_stdin(b"alive\n")
        assert [chunk async for chunk in sleeper.stdout] == [b"alive\n"]


@pytest.mark.parametrize("order", ["abc", "bca"])
async def test_deleting_a_chain_of_snapshots_leaves_no_image(api, own_home, order):
    await save("a")
    await save("b", "a")
    await save("c", "b")
    box = await LocalSandbox(engine="docker", snapshot="c").create_session()
    assert len(images_of(api, own_home)) == 3
    await LocalSandbox.delete_snapshot(order[0])
    await LocalSandbox.delete_snapshot(order[1])
    assert (await box.run("cat a b c")).stdout == "abc"
    await box.stop()
    await box.snapshot("d")
    await box.destroy()
    await LocalSandbox.delete_snapshot(order[2])
    async with LocalSandbox(engine="docker", snapshot="d").create_session() as last:
        await LocalSandbox.delete_snapshot("d")
        assert (await last.run("cat a b c")).stdout == "abc"
    assert images_of(api, own_home) == []


async def test_leftovers_are_those_of_this_state_folder_on_this_machine(api, own_home, tmp_path, monkeypatch):
    async def fill(box):
        await box.run("true")

    async with LocalSandbox(engine="docker").create_session(identity="a", on_first_create=fill):
        (template,) = Snapshot.all()
    image = docker_names.image(template.key)
    api.tag(image, users_image := unique())
    users = api.create_container(image, "true", name=unique(), network_disabled=True)
    api.create_container(image, "true", name=f"harness-kit-{template.key}", network_disabled=True)
    template.forget()
    state.remove_tree(template.directory)
    try:
        with monkeypatch.context() as patch:
            patch.setenv("HARNESS_HOME", str(tmp_path / "other"))
            assert list(remove_leftovers(caches=True)) == []
        with monkeypatch.context() as patch:
            patch.setattr(docker_names, "_machine", lambda: "other")
            assert list(remove_leftovers(caches=True)) == []
        assert len(volumes_of(api, own_home)) == 1

        removed = list(remove_leftovers(caches=True))
        assert [line.split()[0] for line in removed] == ["container", "image"]
        assert [container["Id"] for container in containers_of(own_home)] == [users["Id"]]
        assert volumes_of(api, own_home) == []
    finally:
        api.remove_container(users)
        api.remove_image(users_image)

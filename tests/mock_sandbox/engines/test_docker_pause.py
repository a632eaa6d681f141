"""Docker pauses a sandbox while a snapshot is taken."""

import time

import docker
import pytest

from mock_sandbox import LocalSandbox
from mock_sandbox.engines import docker_client, docker_volumes
from mock_sandbox.guest import link
from mock_sandbox.settings import LaunchOptions, Spec
from mock_sandbox.state import SandboxRecord
from mock_sandbox.supervisor.sandbox import SupervisedSandbox
from mock_sandbox.supervisor.snapshots import remove_snapshot
from tests.support.engines import eventually, on_engines, unique
from tests.support.programs import supervisor

pytestmark = on_engines("docker")


@pytest.fixture(autouse=True)
def pausing(info):
    if not info.can_pause:
        pytest.skip("this engine cannot pause a container")


@pytest.fixture
async def sandbox(engine, default_image, monkeypatch):
    """A sandbox that this process supervises, with frequent pings and no limit on unanswered ones."""
    monkeypatch.setattr(link, "PING_SECONDS", 0.01)
    monkeypatch.setattr(link, "SILENT_PINGS", float("inf"))
    sandbox = SupervisedSandbox(SandboxRecord(name=unique(), spec=Spec(engine=engine, image=default_image)))
    try:
        await sandbox.create(None, LaunchOptions(), {})
        yield sandbox
    finally:
        await sandbox.destroy()


async def test_a_guest_is_not_given_up_on_during_a_long_snapshot_but_is_afterwards(sandbox, monkeypatch):
    save = docker_volumes.save

    def save_slowly(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(link, "SILENT_PINGS", 3)
            time.sleep(0.3)
        return save(*arguments)

    monkeypatch.setattr(docker_volumes, "save", save_slowly)
    await remove_snapshot(await sandbox.snapshot(unique(), None))
    assert sandbox.takes_commands

    with docker.APIClient(docker_client.address()) as api:
        api.pause(f"harness-kit-{sandbox.record.key}")
    monkeypatch.setattr(link, "SILENT_PINGS", 3)
    await eventually(lambda: not sandbox.takes_commands, 10)


async def test_a_sandbox_that_a_dead_supervisor_left_paused_can_be_saved_and_resumed(engine, own_home):
    provider = LocalSandbox(engine=engine)
    box = await provider.create_session()
    await box.write_text("work", "kept")
    with docker.APIClient(docker_client.address()) as api:
        api.pause(f"harness-kit-{SandboxRecord.find(box.id).key}")
    (await supervisor()).kill()
    try:
        await box.snapshot("saved")
        await LocalSandbox.delete_snapshot("saved")
    finally:
        async with provider.resume_session(box.id) as resumed:
            assert await resumed.read_text("work") == "kept"

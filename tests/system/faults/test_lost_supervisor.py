"""What becomes of a sandbox's files when its supervisor is lost. The matrix has the same with the real waits."""

import pytest

from harness.errors import SandboxError
from mock_sandbox import LocalSandbox
from mock_sandbox.guest import link
from mock_sandbox.state import SandboxRecord
from tests.support.engines import eventually
from tests.support.programs import supervisor


@pytest.fixture(autouse=True)
def own_supervisor(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_HOME", str(tmp_path))
    monkeypatch.setenv("HARNESS_SUPERVISOR_LINGER", "2")


@pytest.mark.parametrize("last_call", ["run", "stop", "destroy"])
async def test_a_supervisor_that_wakes_deletes_files_only_if_that_was_asked_for(last_call, monkeypatch):
    provider = LocalSandbox(engine="process")
    box = await provider.create_session()
    await box.write_text("work", "kept")
    frozen = await supervisor()
    frozen.suspend()
    try:
        with monkeypatch.context() as impatient:
            impatient.setattr(link, "PING_SECONDS", 0.01)
            with pytest.raises(SandboxError, match="not answered"):
                await box.run("true")
            with pytest.raises(SandboxError, match="not answered"):
                await (box.run("true") if last_call == "run" else getattr(box, last_call)())
    finally:
        frozen.resume()
    if last_call == "destroy":
        await eventually(lambda: not SandboxRecord.find(box.id))
    else:
        await eventually(lambda: not getattr(SandboxRecord.find(box.id), "expires_at", None))
        async with provider.resume_session(box.id) as resumed:
            assert await resumed.read_text("work") == "kept"


async def test_a_start_that_outlives_its_supervisor_leaves_no_sandbox(tmp_path):
    async def kill_supervisor(box):
        (await supervisor()).kill()
        await box.run("sleep 600")

    with pytest.raises(SandboxError, match="supervisor has gone"):
        await LocalSandbox(engine="process").create_session(identity="doomed", on_first_create=kill_supervisor)
    assert not list(tmp_path.glob("sandboxes/*"))

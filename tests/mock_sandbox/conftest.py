import pytest

pytest.register_assert_rewrite("tests.support.contract")

from mock_sandbox import LocalSandbox  # noqa: E402
from mock_sandbox.state import Snapshot  # noqa: E402
from tests.support.engines import engine, unique  # noqa: E402, F401


@pytest.fixture
async def identity():
    """A new identity. Its templates, and snapshots whose names start with it, are deleted afterwards."""
    identity = unique()
    yield identity
    for snapshot in sorted(Snapshot.all(), key=lambda snapshot: -snapshot.created_at):
        if (snapshot.identity or snapshot.name).startswith(identity):
            await LocalSandbox.delete_snapshot(snapshot.name)


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    """A state folder, and so a supervisor, that no other test shares."""
    monkeypatch.setenv("HARNESS_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HARNESS_SUPERVISOR_LINGER", "1")
    return tmp_path / "home"


@pytest.fixture
async def box(engine):  # noqa: F811
    async with LocalSandbox(engine=engine, ports=[4000]).create_session() as box:
        yield box

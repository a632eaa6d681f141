import pytest

pytest.register_assert_rewrite("tests.system.faults.oracle", "tests.system.faults.environment")

from tests.support.fork_server import loaded, standby  # noqa: E402, F401


@pytest.fixture(scope="session")
def hosts(tmp_path_factory):
    with loaded("tests.system.faults.host", tmp_path_factory.mktemp("hosts")) as process:
        yield process

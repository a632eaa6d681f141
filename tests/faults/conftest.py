import pytest

pytest.register_assert_rewrite("tests.faults.oracle", "tests.faults.stage")

from tests.support.standby import loaded, standby  # noqa: E402, F401


@pytest.fixture(scope="session")
def hosts(tmp_path_factory):
    with loaded("tests.faults.host", tmp_path_factory.mktemp("hosts")) as process:
        yield process

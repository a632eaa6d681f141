import pytest


@pytest.fixture
def cassette(tmp_path):
    return tmp_path / "cassettes" / "run.json"

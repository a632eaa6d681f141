import pytest


@pytest.fixture
def script(tmp_path):
    def write(*steps):
        (path := tmp_path / "script.toml").write_text("".join(f"[[steps]]\n{step}\n" for step in steps))
        return ["--engine", "process", "--script", str(path)]

    return write


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "a.txt").write_text("one\n")
    return folder

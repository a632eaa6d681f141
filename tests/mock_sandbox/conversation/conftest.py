import json

import pytest

from tests.support.acp import SOURCE


@pytest.fixture
def script(tmp_path):
    def write(*steps):
        (path := tmp_path / "script.toml").write_text("".join(f"[[steps]]\n{step}\n" for step in steps))
        return ["--engine", "process", "--script", str(path)]

    return write


@pytest.fixture
def acp_agent(tmp_path):
    """The option for an agent that starts quickly, and takes its steps from the prompt."""
    (profile := tmp_path / "agent.toml").write_text(
        'version = 1\n[agent]\nharness_id = "scripted"\nsource = { type = "preinstalled" }\n'
        f'executable = "python3"\nargs = {json.dumps(["-I", "-S", "-c", SOURCE])}\n'
    )
    return ["--agent", str(profile)]


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "a.txt").write_text("one\n")
    return folder

"""The profile that `--emit-profile` writes for a command runs as it is."""

import sys

import pytest

from harness import HarnessAgent, HarnessError
from harness.adapters import ACP
from mock_sandbox import LocalSandbox
from tests.support.check import REFERENCE, judge
from tests.support.engines import need_engine
from tests.support.programs import harness_command

pytestmark = pytest.mark.slow


@pytest.mark.soak
async def test_it_runs_under_harness_run_on_the_default_engine(tmp_path, monkeypatch):
    need_engine("bubblewrap")
    project = tmp_path / "my project"
    project.mkdir()
    (project / "my_agent.py").write_text(f"import runpy\nrunpy.run_module({REFERENCE[-1]!r}, run_name='__main__')\n")
    (script := tmp_path / "script.toml").write_text('[[steps]]\nsay = "The lamp is lit."\n')
    profile = tmp_path / "profile.toml"
    monkeypatch.chdir(project)
    await judge([sys.executable, "-m", "my_agent"], "turn.text", engine="auto", emit_profile=profile)
    monkeypatch.chdir(tmp_path)
    done = await harness_command("run", "--agent", str(profile), "--script", str(script), "Hello.")
    assert (done.exit_code, done.stdout.strip()) == (0, "The lamp is lit."), done.stderr
    assert f"{project}" in done.stderr.partition("mounted read-only")[2]


async def test_a_sandbox_that_lacks_the_program_says_what_to_mount():
    source = {"type": "host", "program": "/nowhere/it's", "mounts": ["/nowhere"]}
    agent = HarnessAgent(
        harness=ACP(harness_id="scripted", source=source, executable="agent"), sandbox=LocalSandbox(engine="process")
    )
    with pytest.raises(HarnessError, match=r"does not show /nowhere/it's.*mounts=\['/nowhere'\]"):
        async with agent.create_session() as session:
            await session.generate("Hello.")

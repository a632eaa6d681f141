"""`harness record`, and replaying what it saves."""

import json

import pytest

from conformance.bridge.transcript.files import read_transcript
from tests.support.acp import script, tool_call, tool_update
from tests.support.conformance import conformance, harness
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow

SECRET = "hunter2-correct-horse"
STEPS = f"""
version = 1
[[steps]]
say = ["It is hunter2-cor", "rect-horse."]
shell = "cat note.txt; pwd"
[[steps]]
write_file = {{ path = "new.txt", content = "{SECRET}" }}
[[steps]]
say = "Done."
[[steps]]
fail = {{ status = 400, message = "No more." }}
"""


def replayed(folder):
    text = (folder / "out/session.ndjson").read_text()
    assert [leak for leak in (SECRET, "hunter2", "sk-scripted", "/sandboxes/") if leak in text] == []
    run = conformance("--engine", "process", "--transcript", "out/session.ndjson", cwd=folder)
    assert (run.code, len(run.by_status("pass"))) == (0, 2), run.output
    return read_transcript(folder / "out/session.ndjson")


@pytest.mark.soak
def test_a_deep_agents_session_replays_with_its_files_and_without_its_secrets(tmp_path):
    (tmp_path / "script.toml").write_text(STEPS)
    (tmp_path / "project").mkdir()
    (tmp_path / "project/note.txt").write_text("A note.\n")
    options = ["--engine", "process", "--script", "script.toml", "--dir", "project", "--permission-mode", "allow-edits"]
    done = harness("record", "-o", "out/session.ndjson", *options, "One.", "Two.", cwd=tmp_path, MY_TOKEN=SECRET)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr  # the second turn fails
    transcript = replayed(tmp_path)
    assert transcript.header.files == {"note.txt": "A note.\n"}
    assert transcript.lines[-1].msg["files"]["new.txt"] == "*" * len(SECRET)
    assert [line.frame_type for line in transcript.lines if line.frame_type in ("finish", "error")] == [
        "finish",
        "error",
    ]


def test_an_acp_session_replays_without_its_agent(tmp_path):
    agent = {"harness_id": "mine", "executable": "python3", "args": [str(ROOT / "tests/support/acp_agent.py")]}
    settings = "".join(f"{key} = {json.dumps(value)}\n" for key, value in agent.items())
    settings += f'source = {{ type = "preinstalled" }}\nenv = {{ AGENT_PASSWORD = "{SECRET}" }}\n'
    settings += 'model_mapping = { type = "session-model", path = "modelId" }\n'
    (tmp_path / "mine.toml").write_text(f"version = 1\n[agent]\n{settings}")
    first = script(
        ("say", SECRET[:9]), ("say", SECRET[9:]), tool_call("c1", kind="execute"), tool_update("c1", status="completed")
    )
    prompts = [script(("say", "Hello.")), first.replace(SECRET[:9], "".join(f"\\u{ord(c):04x}" for c in SECRET[:9]))]
    done = harness(
        "record", "-o", "out/session.ndjson", "--engine", "process", "--agent", "mine.toml", *prompts, cwd=tmp_path
    )
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    transcript = replayed(tmp_path)
    deltas = [line.msg["delta"] for line in transcript.lines if line.frame_type == "text-delta"]
    assert deltas == ["Hello.", "*" * 9, "*" * (len(SECRET) - 9)]

"""What three real agents sent passes through the translator with nothing lost."""

import json

import pytest

from harness._util.json_values import walk
from harness.adapters.acp.bridge.translator import Translator
from harness.adapters.acp.presenter import Presenter
from harness.protocol.events import ToolCall, parse_event
from harness.protocol.order import check_turn
from tests.support.needs import ROOT

RECORDINGS = sorted((ROOT / "fixtures" / "agents").glob("*.ndjson"))


def turns_of(path):
    """For each prompt: the updates, the permission requests and the frames made of them."""
    prompt_id, turns = None, []
    for text in path.read_text().split("\n")[1:-1]:
        entry = json.loads(text)
        message = entry["msg"]
        method = message.get("method")
        if method == "session/prompt":
            prompt_id, updates, asked, frames = message["id"], [], [], []
            translator = Translator(frames.append, frames.append, wants_raw=False)
            turns.append((updates, asked, frames))
        elif prompt_id is None or entry["dir"] != "agent>client":
            continue
        elif method == "session/update":
            updates.append(message["params"]["update"])
            translator.update(updates[-1])
        elif method == "session/request_permission":
            asked.append(message["params"]["toolCall"])
            translator.ask_approval(translator.subject_of(asked[-1]), f"approval-{len(asked)}")
        elif not method and message["id"] == prompt_id:
            prompt_id = None
            if "result" in message:
                translator.finish(message["result"])
            else:
                translator.close()
                frames.append({"type": "error", "error": message["error"]})
    assert turns
    return turns


def of_type(frames, kind):
    return [frame for frame in frames if frame["type"] == kind]


def test_every_recording_is_here():
    assert len(RECORDINGS) == 26


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_a_recording_gives_well_formed_turns_with_all_text_and_tool_output(path):
    for updates, asked, frames in turns_of(path):
        assert check_turn(frames) == []
        for frame in frames:
            parse_event(json.dumps(frame).encode())
        for kind, delta in (("agent_message_chunk", "text-delta"), ("agent_thought_chunk", "reasoning-delta")):
            said = [update["content"]["text"] for update in updates if update["sessionUpdate"] == kind]
            assert [frame["delta"] for frame in of_type(frames, delta)] == said

        announced = [update["toolCallId"] for update in updates if update["sessionUpdate"] == "tool_call"]
        inputs = {frame["toolCallId"]: json.loads(frame["input"]) for frame in of_type(frames, "tool-call")}
        results = {frame["toolCallId"]: frame["result"] for frame in of_type(frames, "tool-result")}
        assert list(inputs) == announced
        assert results.keys() == inputs.keys()
        assert len(of_type(frames, "tool-approval-request")) == len(asked)
        for update in updates:
            if update.get("rawInput"):
                assert inputs[update["toolCallId"]] == update["rawInput"]
            if terminal := update.get("_meta", {}).get("terminal_output_delta"):
                assert terminal["data"] in results[update["toolCallId"]]["output"]
            if update.get("status") in ("completed", "failed"):
                kept = list(walk(results[update["toolCallId"]]))
                output = update.get("rawOutput", update.get("content"))
                assert all(leaf in kept for leaf in walk(output) if isinstance(leaf, str | int))


def test_codex_shell_output_and_exit_code_come_out_of_meta():
    ((_, _, frames),) = turns_of(ROOT / "fixtures/agents/codex-files-with-client-fs.ndjson")
    read, _, failing = of_type(frames, "tool-result")
    assert read["result"] == {"output": "canary-77\n", "exit_code": 0}
    assert (failing["result"], failing["isError"]) == ({"output": "", "exit_code": 3}, True)
    assert [(f["event"], f["path"]) for f in of_type(frames, "file-change")] == [("create", "/workspace/c.txt")]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("claude-files-with-client-fs", ["Read", "Write", "Bash"]),
        ("codex-files-with-client-fs", ["exec_command", "edit", "execute"]),
        ("codex-mcp", ["mcp__demo__lookup"]),
        ("deepagents-files-with-client-fs", ["read", "edit", "execute"]),
        ("deepagents-mcp", ["demo_lookup"]),
    ],
)
def test_the_consumer_gets_readable_names(name, expected):
    ((_, _, frames),) = turns_of(ROOT / f"fixtures/agents/{name}.ndjson")
    presenter = Presenter({}, (), None)
    for frame in of_type(frames, "acp-tool-call-candidate"):
        presenter.candidate(frame["toolCall"])
    assert [presenter.call(ToolCall(**frame)).tool_name for frame in of_type(frames, "tool-call")] == expected

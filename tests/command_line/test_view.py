import json

from harness.agent.parts import DeltaPart, ToolCallPart, ToolResultPart
from mock_sandbox.cli.conversation.view import JsonView, View

DIFF = {"type": "diff", "path": "a.txt", "oldText": "one\n", "newText": "two\n"}


def test_an_acp_edit_is_shown_once_under_its_title(capsys):
    view = View()
    view.part(ToolCallPart("1", "edit", {}, provider_metadata={"acp": {"title": "Editing", "content": [DIFF]}}))
    view.part(ToolCallPart("2", "fileChange", {"path": "a.txt"}))
    view.part(ToolResultPart("1", "edit", output=[DIFF]))
    assert capsys.readouterr().err == "* edit Editing\n  in a.txt\n  @@ -1 +1 @@\n  -one\n  +two\n"


def test_output_is_cut_short_but_a_command_to_approve_is_not(capsys):
    command = "true\n" * 20 + "\x1b[1Arm -r x"
    View().part(ToolResultPart("1", "bash", output={"content": [{"text": command}]}))
    assert capsys.readouterr().err == "  true\n" * 8 + "  … 13 more lines\n"
    View().request(ToolCallPart("1", "bash", {"command": command}))
    assert capsys.readouterr().err.endswith("true\n" * 20 + "\\x1b[1Arm -r x\n")


def test_json_keeps_control_characters_as_escapes(capsys):
    JsonView().part(DeltaPart("text-delta", "1", "é\x1b\x9b"))
    line = capsys.readouterr().out
    assert (json.loads(line)["text"], line.strip().isprintable()) == ("é\x1b\x9b", True)

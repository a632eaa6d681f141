import json

import pytest

from harness.agent.parts import DeltaPart, ToolCallPart, ToolErrorPart, ToolResultPart
from harness.terminal import printable
from mock_sandbox.conversation.json_view import JsonView
from mock_sandbox.conversation.view import View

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
    assert capsys.readouterr().err == "  true\n" * 4 + "  … 9 more lines\n" + "  true\n" * 7 + "  \\x1b[1Arm -r x\n"
    View().approval_request(ToolCallPart("1", "bash", {"command": command}))
    assert capsys.readouterr().err.endswith("  command:\n" + "    | true\n" * 20 + "    | \\x1b[1Arm -r x\n")


@pytest.mark.parametrize(
    "part",
    [
        ToolResultPart("1", "bash", output={"output": "ok\n" * 99 + "FAILED\n", "exit_code": 3}),
        ToolResultPart("1", "bash", output={"stdout": "ok\n" * 99, "stderr": "FAILED", "exitCode": 3}),
        ToolResultPart("1", "bash", output={"output": "." * 999 + "FAILED", "metadata": {"exit": 3}}),
        ToolResultPart("1", "bash", output="FAILED", provider_metadata={"acp": {"terminal": {"exit_code": 3}}}),
        ToolErrorPart("1", "bash", error={"formatted_output": "ok\n" * 99 + "FAILED", "exit_code": 3}),
    ],
    ids=range(5),
)
def test_long_output_shows_its_end_and_its_exit_code(capsys, part):
    View().part(part)
    shown = capsys.readouterr().err
    assert (shown.endswith("FAILED\n  Exit code: 3\n"), len(shown) < 250) == (True, True), shown


def test_a_long_file_that_is_written_is_cut_short(capsys):
    View().part(ToolCallPart("1", "write", {"path": "a", "content": "x\n" * 5000}))
    assert capsys.readouterr().err.endswith("5000 @@\n" + "  +x\n" * 59 + "  … 4,941 more lines\n")


def test_json_keeps_control_characters_as_escapes(capsys):
    JsonView().part(DeltaPart("text-delta", "1", "é\x1b\x9b"))
    line = capsys.readouterr().out
    assert (json.loads(line)["text"], line.strip().isprintable()) == ("é\x1b\x9b", True)


def asked(capsys, call):
    view = View()
    view.part(call)
    capsys.readouterr()
    view.approval_request(call)
    return capsys.readouterr().err.split("\n")[1:-1]


@pytest.mark.parametrize(
    ("input", "lines"),
    [
        ({"path": "a", "content": "x\0y"}, ["  path: a", "  content: x\\x00y"]),
        ({"path": "a", "content": "x" * 200_001}, ["  path: a", "  content: " + "x" * 200_001]),
        (
            {"path": "a", "old": "x\n", "new": "x\r\n"},
            ["  path: a", "  old:", "    | x", "    | ", "  new:", "    | x\\x0d", "    | "],
        ),
        ({"path": "a", "content": "one", "text": "two"}, ["  path: a", "  content: one", "  text: two"]),
        ({"command": "ls\n  cwd: /tmp"}, ["  command:", "    | ls", "    |   cwd: /tmp"]),
        ({"a\n  b": 1, "command: ls #": "x"}, ['  "a\\n  b": 1', '  "command: ls #": x']),
        ({"command": "é\u200d\u202e\xa0\u3164\U000e0041"}, ["  command: é\\u200d\\u202e\\xa0\\u3164\\U000e0041"]),
        ({"argv": ["rm", "a\u2066b"]}, ['  argv: ["rm","a\\u2066b"]']),
        (0, ["  input: 0"]),
    ],
    ids=range(9),
)
def test_an_approval_shows_every_character_of_every_field(capsys, input, lines):
    assert asked(capsys, ToolCallPart("1", "tool", input)) == lines


def test_an_approval_shows_the_edits_that_an_agent_tells_of_beside_the_input(capsys):
    told = {"acp": {"title": "Editing", "content": [DIFF | {"oldText": "a", "newText": "b\0"}]}}
    assert asked(capsys, ToolCallPart("1", "edit", {"id": 7}, provider_metadata=told)) == [
        "  id: 7",
        "  title: Editing",
        "  changes: a.txt",
        "  from: a",
        "  to: b\\x00",
    ]
    assert asked(capsys, ToolCallPart("1", "edit", {}, provider_metadata=told)) == [
        "  title: Editing",
        '  content: [{"type":"diff","path":"a.txt","oldText":"a","newText":"b\\u0000"}]',
    ]


@pytest.mark.parametrize(
    ("path", "more"), [("/w/a.txt", []), ("/etc/b", ["  changes: /etc/b", "  from: x", "  to: y"])]
)
def test_an_approval_shows_an_edit_unless_its_input_has_both_the_path_and_the_text(capsys, path, more):
    told = {"acp": {"content": [DIFF | {"path": path, "oldText": "x", "newText": "y"}]}}
    call = ToolCallPart("1", "write", {"path": "a.txt", "content": "y"}, provider_metadata=told)
    assert asked(capsys, call) == ["  path: a.txt", "  content: y", *more]


def test_printed_text_cannot_be_turned_around_but_keeps_the_joiners_of_its_script():
    assert printable("a\u202eb\u200bc\u200dd\ufeff\ud800") == "a\\u202eb\\u200bc\\u200dd\\ufeff\ufffd"
    assert printable(kept := "👩\u200d💻 می\u200cروم\tx\n") == kept

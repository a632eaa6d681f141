import pytest

from harness.adapters.acp.profile import ToolOverride
from mock_sandbox import (
    ModelRequest,
    NoSuchToolError,
    ScriptedModel,
    call_mcp_tool,
    call_tool,
    edit_file,
    read_file,
    shell,
    write_file,
)
from mock_sandbox.model.apis.openai_responses import OpenAIResponses


def tool(name, *arguments, description="", **typed):
    properties = {argument: {"type": "string"} for argument in arguments} | typed
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "name": name, "description": description, "parameters": schema}


def call(step, *tools, prompt="Hi", **options):
    body = {"model": "m", "input": prompt, "tools": tools}
    request = ModelRequest("openai-responses", "", {}, body, OpenAIResponses.read("", body))
    made = ScriptedModel(**options).call_for(step, request)
    return f"{made.namespace}.{made.name}" if made.namespace else made.name, made.input


DECOYS = [
    tool("list_directory", "path"),
    tool("read_directory", "path"),
    tool("view_image", "path"),
    tool("delete_file", "path"),
    tool("grep", "path", "text"),
    tool("slash", "command"),
    tool("mcp__other__run", "command"),
    tool("editor", "path", command={"enum": ["view", "create"]}),
]
# As Cline has them.
READ_FILES = tool("read_files", files={"type": "array", "items": tool("", "path")["parameters"]})
EDITOR = tool("editor", "path", "old_text", "new_text")
EDITOR["parameters"]["required"].remove("old_text")


@pytest.mark.parametrize(
    ("step", "offered", "input"),
    [
        (shell("ls"), tool("Bash", "command"), {"command": "ls"}),
        (shell("ls"), tool("runTerminalCmd", "cmd", "why"), {"cmd": "ls", "why": "scripted"}),
        (shell("ls"), tool("shell", command={"type": "array"}), {"command": ["sh", "-c", "ls"]}),
        (shell("ls"), tool("shell", commands={"type": "array"}), {"commands": ["ls"]}),
        (shell("ls"), tool("do", "script", description="Runs a shell script."), {"script": "ls"}),
        (shell("ls", timeout=5), tool("execute", "command"), {"command": "ls", "timeout": 5}),
        (read_file("a"), tool("read", "filePath"), {"filePath": "a"}),
        (read_file("a"), tool("view_file", "absolute_path"), {"absolute_path": "a"}),
        (read_file("a"), tool("read_files", paths={"type": "array"}), {"paths": ["a"]}),
        (read_file("a"), READ_FILES, {"files": [{"path": "a"}]}),
        (write_file("a", "x"), EDITOR, {"path": "a", "new_text": "x"}),
        (edit_file("a", "x", "y"), EDITOR, {"path": "a", "old_text": "x", "new_text": "y"}),
        (read_file("a b"), tool("bash", "command"), {"command": "cat -- 'a b'"}),
        (write_file("a", "x"), tool("fs_create", "filename", "file_text"), {"filename": "a", "file_text": "x"}),
        (
            edit_file("a", "x", "y"),
            tool("str_replace", "path", "old_str", "new_str", all={"type": "boolean"}),
            {"path": "a", "old_str": "x", "new_str": "y", "all": False},
        ),
        (
            edit_file("a", "x", "y"),
            tool("apply_patch", "patchText"),
            {"patchText": "*** Begin Patch\n*** Update File: a\n@@\n-x\n+y\n*** End Patch\n"},
        ),
        (call_tool("lookup", q=1), tool("demo_lookup"), {"q": 1}),
        (call_mcp_tool("my-tools", "run"), tool("mcp_my_tools_and_more_run"), {}),
    ],
)
def test_step_finds_its_tool_among_others(step, offered, input):
    assert call(step, *DECOYS, offered) == (offered["name"], input)


@pytest.mark.parametrize("step", [shell("ls"), read_file("a"), write_file("a", "x"), call_mcp_tool("demo", "grep")])
def test_no_fitting_tool_is_an_error_that_lists_the_tools(step):
    with pytest.raises(NoSuchToolError, match="Its tools: list_directory, read_directory"):
        call(step, *DECOYS[:6])


def test_an_editor_that_needs_the_old_text_does_not_make_files():
    with pytest.raises(NoSuchToolError):
        call(write_file("a", "x"), tool("editor", "path", "old_text", "new_text"))


def test_deferred_mcp_tools_are_found_in_the_prompt():
    assert call(call_tool("lookup"), prompt="Deferred:\nmcp__demo__lookup\n") == ("mcp__demo__lookup", {})
    assert call(call_mcp_tool("my-demo", "lookup"), prompt="- mcp__a\n- mcp__my_demo\n") == ("mcp__my_demo.lookup", {})


def test_tools_behind_a_code_runner_are_called_from_javascript():
    declared = "declare const tools: { exec_command(args: {\n  // What to run.\n  cmd: string;\n}): Promise<{}>; };"
    runner = {"type": "namespace", "name": "fn", "tools": [{"type": "custom", "name": "exec", "description": declared}]}
    assert call(shell("ls"), runner) == ("fn.exec", 'text(await tools.exec_command({"cmd":"ls"}))')


def test_a_read_only_sandbox_is_asked_for_a_way_out():
    offered = tool("exec_command", "cmd", sandbox_permissions={"enum": ["use_default", "require_escalated"]})
    asked = [call(shell("ls"), offered, prompt=f"`sandbox_mode` is `{mode}`") for mode in ("read-only", "open")]
    assert [input["sandbox_permissions"] for _, input in asked] == ["require_escalated", "use_default"]


def test_a_profile_overrides_the_mapping():
    tools = {
        "shell": ToolOverride(name="do", input={"job": {"line": "{command}"}}),
        "mcp": ToolOverride(name="{server}/{tool}"),
    }
    assert call(shell("echo {path}"), tool("bash", "command"), tools=tools) == ("do", {"job": {"line": "echo {path}"}})
    assert call(call_mcp_tool("demo", "lookup", q=1), tools=tools) == ("demo/lookup", {"q": 1})


def test_a_profile_can_call_an_mcp_tool_from_code():
    tools = {"mcp": ToolOverride(name="run", input={"code": "tools.{server_identifier}.{tool}({input})"})}
    made = call(call_mcp_tool("my-demo", "lookup", q="{tool}"), tools=tools)
    assert made == ("run", {"code": 'tools.my_demo.lookup({"q":"{tool}"})'})


def test_work_dir_makes_relative_paths_absolute():
    made = [call(read_file(path), tool("read", "path"), work_dir="/w")[1] for path in ("a", "/b")]
    assert made == [{"path": "/w/a"}, {"path": "/b"}]


DEFINITIONS = {
    "Words": {"type": "array", "items": {"type": "string"}},
    "Mode": {"enum": ["fast", "slow"]},
    "Run": {"properties": {"cmd": {"type": "string"}, "mode": {"$ref": "#/$defs/Mode"}}, "required": ["cmd", "mode"]},
}


def with_schema(name, **schema):
    return {"type": "function", "name": name, "parameters": schema | {"$defs": DEFINITIONS}}


@pytest.mark.parametrize(
    ("schema", "input"),
    [
        ({"$ref": "#/$defs/Run"}, {"cmd": "ls", "mode": "fast"}),
        ({"allOf": [{"$ref": "#/$defs/Run"}]}, {"cmd": "ls", "mode": "fast"}),
        ({"anyOf": [tool("", "job")["parameters"], {"$ref": "#/$defs/Run"}]}, {"cmd": "ls", "mode": "fast"}),
        ({"properties": {"cmd": {"$ref": "#/$defs/Words"}}}, {"cmd": ["sh", "-c", "ls"]}),
        (
            {"properties": {"cmd": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/Words"}]}}},
            {"cmd": ["sh", "-c", "ls"]},
        ),
        ({"properties": {"cmd": {"anyOf": [{"$ref": "#/$defs/Words"}, {"type": "string"}]}}}, {"cmd": "ls"}),
    ],
)
def test_references_and_choices_are_followed(schema, input):
    assert call(shell("ls"), with_schema("run", **schema)) == ("run", input)


def test_a_selector_behind_a_reference_is_no_command():
    selector = {"anyOf": [{"$ref": "#/$defs/Mode"}, {"type": "null"}]}
    with pytest.raises(NoSuchToolError):
        call(shell("ls"), with_schema("run", properties={"command": selector}))

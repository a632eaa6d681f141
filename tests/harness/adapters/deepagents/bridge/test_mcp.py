import asyncio
import base64
import sys
import threading
from pathlib import Path

import pytest

from harness.errors import TurnError
from mock_sandbox import call_mcp_tool, call_tool, fail, reply, say
from tests.harness.adapters.deepagents import plain_mcp_server

SERVER = str(Path(plain_mcp_server.__file__).with_name("mcp_server.py"))
STDIO = {"calc": {"command": sys.executable, "args": [SERVER], "env": {"FLAVOUR": "mint"}}}
ADD = call_mcp_tool("calc", "add", a=1, b=2)
PNG = {"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}


def text(words):
    return {"type": "text", "text": words}


def blob(mime_type, data):
    resource = {"uri": "file:///a", "mimeType": mime_type, "blob": base64.b64encode(data).decode()}
    return {"type": "resource", "resource": resource}


def source(kind, media_type, data):
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}


def told(request):
    return [block["content"] for block in request.body["messages"][-1]["content"]]


async def test_a_stdio_server_is_gated_restarted_when_it_dies_and_ended_with_the_session(rig):
    session = await rig.session(mcp_servers=STDIO, permission_mode="allow-edits")

    async def outcome_of(step):
        rig.model.add(step, say("Done."))
        [approval] = (await session.generate("Go.")).pending_approvals
        assert approval.tool_call.dynamic
        await session.continue_generate(approval.approve())
        return rig.model.requests[-1].tool_results[-1]

    assert (await outcome_of(ADD)).text == "3"
    assert (await outcome_of(call_mcp_tool("calc", "add", a="x"))).is_error
    assert (await outcome_of(call_mcp_tool("calc", "crash"))).is_error
    pid, *variables = (await outcome_of(call_mcp_tool("calc", "whoami"))).text.split()
    assert variables == ["mint", "None"]
    await session.destroy()
    await rig.gone(int(pid))


@pytest.mark.parametrize(("transport", "path"), [("http", "mcp"), ("sse", "sse")])
async def test_a_url_is_reached_over_whichever_transport_it_speaks(rig, transport, path):
    server = await asyncio.create_subprocess_exec(sys.executable, SERVER, transport, stdout=asyncio.subprocess.PIPE)
    try:
        url = f"http://127.0.0.1:{int(await server.stdout.readline())}/{path}"
        session = await rig.session(ADD, say("Done."), mcp_servers={"calc": {"url": url}})
        [result] = (await session.generate("Go.")).tool_results
        assert (result.tool_name, result.output, result.dynamic) == ("mcp__calc__add", "3", True)
        rig.model.add(call_mcp_tool("calc", "repeat", times=1_100_000), say("Done."))
        assert (await session.generate("More.")).tool_results[0].output == "a" * 1_100_000
        await session.destroy()
    finally:
        server.kill()
        await server.wait()


@pytest.mark.parametrize("command", ["no-such-program", "false"])
async def test_a_server_that_does_not_start_fails_the_turn_by_name(rig, command):
    session = await rig.session(mcp_servers={"broken": {"command": command}})
    with pytest.raises(TurnError, match="MCP server 'broken'"):
        await session.generate("Go.")


async def test_servers_that_speak_only_the_newest_version_are_reached(rig):
    with plain_mcp_server.over_http("first", "last") as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        try:
            servers = {
                "web": {"url": f"http://127.0.0.1:{http.server_port}/mcp"},
                "local": plain_mcp_server.definition("first", "last", version=plain_mcp_server.NEW),
            }
            calls = reply(*(call_mcp_tool(server, "last", n=1) for server in servers))
            await (await rig.session(calls, say("Done."), mcp_servers=servers)).generate("Go.")
        finally:
            http.shutdown()
    assert told(rig.model.requests[-1]) == ['["last", {"n": 1}]'] * 2


async def test_the_model_is_told_each_kind_of_content_and_the_caller_gets_the_whole_result(rig):
    unreadable = "[{} content, which the model cannot read]".format
    link = {"type": "resource_link", "name": "a", "uri": "file:///a", "size": 3}
    noted = text("Hi.") | {"annotations": {"audience": ["user"], "priority": 0.5}, "_meta": {"a": None}}
    cases = [
        ({"content": [text("Found.")], "structuredContent": {"n": 2**70}}, f'Found.\n\n{{"n":{2**70}}}'),
        ({"content": [], "structuredContent": {"n": None}}, '{"n":null}'),
        ({"content": [text('{"n": 1}')], "structuredContent": {"n": 1}}, '{"n": 1}'),
        ({"content": [text("3")], "structuredContent": {"result": 3}}, "3"),
        ({"content": [text("No.")], "structuredContent": {"code": 7}, "isError": True}, 'No.\n\n{"code":7}'),
        ({"content": [noted], "_meta": {"trace": "7"}}, "Hi."),
        ({"content": []}, ""),
        ({"content": [text("long " * 30_000)]}, "long " * 30_000),
        ({"content": [PNG], "structuredContent": {}}, [source("image", "image/png", PNG["data"]), text("{}")]),
        ({"content": [PNG], "isError": True}, unreadable("image/png")),
        ({"content": [PNG | {"mimeType": "image/tiff"}]}, unreadable("image/tiff")),
        ({"content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}]}, unreadable("audio/wav")),
        ({"content": [link]}, '{"name":"a","uri":"file:///a","size":3,"type":"resource_link"}'),
        ({"content": [{"type": "resource", "resource": {"uri": "a:b", "text": "Hi."}}]}, "Resource a:b:\nHi."),
        ({"content": [blob("text/csv", b"a,b")]}, [text("Resource file:///a:"), text("a,b")]),
        (
            {"content": [blob("application/pdf", b"%PDF")]},
            [text("Resource file:///a:"), source("document", "application/pdf", "JVBERg==")],
        ),
    ]
    calls = reply(*(call_mcp_tool("s", "echo", result=result) for result, _ in cases))
    session = await rig.session(calls, say("Done."), mcp_servers={"s": plain_mcp_server.definition("echo")})
    result = await session.generate("Go.")
    assert told(rig.model.requests[-1]) == [expected for _, expected in cases]
    outcomes = [part for part in result.content if part.type in ("tool-result", "tool-error")]
    assert len(outcomes) == len(cases)
    assert [part.provider_metadata["mcp"] for part in outcomes] == [part.input["result"] for part in outcomes]


async def test_a_result_that_breaks_the_rules_is_not_lost_and_spoils_no_request(rig):
    cases = [
        ({"structuredContent": {"n": 1}}, '{"n":1}'),
        ({"content": [text("Hi."), {"type": "video", "n": 1}]}, [text("Hi."), text('{"type":"video","n":1}')]),
        ({"content": [], "isError": True}, "Error: The call failed and gave no reason."),
        ({"content": [text(""), text(" ")], "isError": True}, "Error: The call failed and gave no reason."),
    ]
    calls = reply(*(call_mcp_tool("s", "echo", result=result) for result, _ in cases))
    session = await rig.session(calls, say("Done."), mcp_servers={"s": plain_mcp_server.definition("echo")})
    await session.generate("Go.")
    assert told(rig.model.requests[-1]) == [expected for _, expected in cases]


async def test_an_image_that_the_api_refuses_does_not_spoil_the_session(rig):
    def refuse_images(request):
        return fail(400, "Could not process image") if "media_type" in str(request.body["messages"]) else say("Done.")

    rig.model.otherwise = refuse_images
    call = call_mcp_tool("s", "echo", result={"content": [text("Look."), PNG]})
    session = await rig.session(call, mcp_servers={"s": plain_mcp_server.definition("echo")})
    assert [(await session.generate(prompt)).text for prompt in ("Go.", "Again.")] == ["Done.", "Done."]
    assert told(rig.model.requests[2]) == [[text("Look."), text("[An image or document that the model's API refused]")]]
    assert len(rig.model.requests) == 4


async def test_tools_whose_names_coincide_are_all_offered_under_names_that_stay(rig):
    tools = {"a": ["x.y", "x_y", "x/y", "b__c", "only.one", *(f"{'n' * 40}{n}{'n' * 40}" for n in "12")], "a__b": ["c"]}

    def call_all(request):
        return reply(*(call_tool(tool.name) for tool in request.tools if tool.name.startswith("mcp__")))

    async def reached(order):
        servers = {name: plain_mcp_server.definition(*tools[name][::order]) for name in list(tools)[::order]}
        result = await (await rig.session(call_all, say("Done."), mcp_servers=servers)).generate("Go.")
        return {part.tool_name: part.output.split('"')[1] for part in result.tool_results}

    found = await reached(1)
    assert sorted(found.values()) == sorted([*tools["a"], "c"])
    assert (found["mcp__a__x_y"], found["mcp__a__only_one"]) == ("x_y", "only.one")
    assert max(map(len, found)) == 64
    assert await reached(-1) == found


async def test_a_stdio_server_starts_when_the_work_directory_has_been_removed(rig):
    session = await rig.session(ADD, say("Done."), mcp_servers=STDIO)
    Path(session.work_dir).rmdir()
    assert (await session.generate("Go.")).tool_results[0].output == "3"

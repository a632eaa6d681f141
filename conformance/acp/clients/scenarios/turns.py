"""What an agent may send during a turn, and a client must take."""

import base64

from conformance.acp.clients.live.context import ClientContext, not_offered
from conformance.acp.clients.live.turn import LONG_TEXT, AgentTurn, new_id
from conformance.acp.clients.rules.answers import UNKNOWN_METHOD
from conformance.acp.findings import passed
from conformance.acp.live.scenario import scenario
from conformance.acp.traffic import TrafficEntry
from harness._util.json_values import JsonObject

_PLAN = [{"content": "Check the client", "priority": "high", "status": "in_progress"}]
_IMAGE = {"type": "image", "mimeType": "image/gif", "data": "R0lGODlhAQABAAAAACH5BAEAAAAALAAAAAABAAEAAAIBAAA="}


def _text(text: str) -> JsonObject:
    return {"type": "content", "content": {"type": "text", "text": text}}


@scenario("turn", "client.turn.updates", "client.diff.without-patch", "client.tool.cancel")
async def updates(context: ClientContext) -> None:
    """Each kind of update that needs no capability."""
    turn = await context.turn()
    path = context.new_directory(turn) / "notes.txt"
    path.write_text("new\n")

    async def judge(what: str, sent: TrafficEntry) -> None:
        await context.judge_tolerance("client.turn.updates", turn, what, sent)

    turn.say("Thinking.", "agent_thought_chunk")
    await judge("a thought, and text that is not ASCII", turn.say("Text: é 😀 "))
    id = {"messageId": new_id("message")} if turn.version == 2 else {}
    turn.update("agent_message_chunk", content={"type": "resource_link", "name": path.name, "uri": path.as_uri()}, **id)
    await judge("a link and an image in a message", turn.update("agent_message_chunk", content=_IMAGE, **id))
    call = turn.start_tool("Edit notes.txt", "edit", locations=[{"path": str(path), "line": 1}], rawInput={"a": 1})
    turn.update_tool(call, status="in_progress")
    await judge("a tool call and its content", turn.update_tool(call, content=[_text("Editing.")]))
    sent = turn.update_tool(call, rawOutput={"text": LONG_TEXT})
    await judge(f"an update of {len(LONG_TEXT.encode()) // 1000} kB with U+2028 in its text", sent)
    if turn.version == 1:
        diff: JsonObject = {"type": "diff", "path": str(path), "oldText": None, "newText": "new\n"}
        await judge("the diff of a new file", turn.update_tool(call, status="completed", content=[diff]))
        turn.update("plan", entries=_PLAN)
    else:
        terminal = new_id("terminal")
        turn.update("terminal_update", terminalId=terminal, command="echo é", cwd=str(path.parent))
        for byte in "é".encode():
            sent = turn.update(
                "terminal_output_chunk", terminalId=terminal, data=base64.b64encode(bytes([byte])).decode()
            )
        await judge("a terminal whose chunks of output split a character", sent)
        turn.update("plan_update", plan={"type": "items", "planId": "plan", "entries": _PLAN})
    command = {"name": "check", "description": "Check"} | ({"type": "command"} if turn.version == 2 else {})
    turn.update("available_commands_update", availableCommands=[command])
    turn.update("session_info_update", title="Client check", _meta={"harness": {"custom": True}})
    await judge("a plan, commands, a title and usage", turn.update("usage_update", used=1, size=1000))
    if turn.version == 2:
        context.add(passed("client.tool.cancel"))  # a call and a terminal have run that cannot be cancelled
        diff = {"type": "diff", "changes": [{"operation": "add", "path": str(path)}]}
        sent = turn.update_tool(call, status="completed", content=[diff])
        await context.judge_tolerance("client.diff.without-patch", turn, "a diff without a `patch`", sent)


@scenario(
    "turn",
    *("client.extension.unknown-notification", "client.rpc.notification-reply", "client.turn.unknown-values"),
    *("client.plan.unknown-removal", "client.elicitation.unknown-completion"),
)
async def unknown_things(context: ClientContext) -> None:
    """Notifications, ids and values that the client has never heard of."""
    turn = await context.turn()
    if context.traits.answers_unknown:
        # Each side has ids of its own, so that of the client's prompt is free.
        for id in (0, "Request-é", turn.prompt.body["id"]):
            await context.response(turn, turn.connection.request(UNKNOWN_METHOD, {}, id), context.timeouts.grace)
    await _unknown_ids(context, turn)
    if turn.version == 2:
        turn.update("_harness_update", value=1)
        turn.start_tool("Something new", "_harness_kind", status="_harness_status", content=[{"type": "_harness"}])
        sent = turn.update("state_update", state="_harness_state")
        what = "an update, a tool's kind, status and content, and a state, all with an underscore in front"
        await context.judge_tolerance("client.turn.unknown-values", turn, what, sent)
        turn.state("running")
    sent = turn.connection.notify("_harness/notice", {"sessionId": turn.session})
    await context.judge_tolerance("client.extension.unknown-notification", turn, "an unknown notification", sent)


async def _unknown_ids(context: ClientContext, turn: AgentTurn) -> None:
    if turn.version == 2 or context.traits.has("plan"):
        sent = turn.update("plan_removed", planId=new_id("plan"))
        await context.judge_tolerance("client.plan.unknown-removal", turn, "the removal of an unknown plan", sent)
    else:
        context.add(not_offered("client.plan.unknown-removal", "plan"))
    id = "client.elicitation.unknown-completion"
    if context.traits.has("elicitation.url"):
        sent = turn.connection.notify("elicitation/complete", {"elicitationId": new_id("elicitation")})
        await context.judge_tolerance(id, turn, "the completion of an unknown elicitation", sent)
    else:
        context.add(not_offered(id, "elicitation.url"))

"""Features that only some agents have: plans, questions to the user, system prompts and titles."""

from collections.abc import Mapping
from typing import Any

from conformance.acp.findings import kept
from conformance.acp.live.context import ScenarioContext, not_offered
from conformance.acp.live.scheduler import scenario
from conformance.acp.live.turn import ScenarioTurn
from conformance.acp.scenarios.cancelling import cancel
from conformance.core.json_text import quote
from harness._util.json_values import as_object, as_string, dig, objects
from mock_sandbox import call_tool, say
from mock_sandbox.model.tools import OfferedTool, example, words

_STEPS = ("Read the map", "Pack the bag", "Leave the house")
_ELICITATION = ("capability.elicitation", "elicitation.declined", "elicitation.ids", "elicitation.url")


@scenario("model", "plan.reported", "plan.complete")
async def plan(scene: ScenarioContext) -> None:
    for tool in _tools_named(scene, "plan", "todo", "todos"):
        lists = [name for name, field in tool.properties.items() if _statuses(as_object(field, "items", "properties"))]
        if lists:
            break
    else:
        raise not_offered("a tool that writes a plan")
    item = tool.properties[lists[0]]["items"]
    versions = [
        [_plan_entry(item, step, status) for step, status in zip(_STEPS, statuses, strict=True)]
        for statuses in (("in_progress", "pending", "pending"), ("completed", "in_progress", "pending"))
    ]
    calls = [call_tool(tool.name, **example(tool.schema) | {lists[0]: entries}) for entries in versions]
    turn = await scene.turn(await scene.new_session(), *calls, say("That is the plan."), may_fail=True)
    plans = [entry for entry in turn.prompt.updates if entry.update_kind == "plan" and entry.update.get("entries")]
    if plans or any(call.status == "completed" for call in turn.calls):
        detail = f"The model wrote its plan twice, and the client got {len(plans)} plan updates."
        scene.judge("plan.reported", len(plans) >= len(versions), detail, turn.prompt, turn.prompt.response)
    for entry in plans:
        shown = " ".join(as_string(step, "content") for step in objects(entry.update, "entries"))
        missing = [step for step in _STEPS if step not in shown]
        scene.judge("plan.complete", not missing, f"The update leaves out {quote(missing)}.", entry)


def _statuses(fields: Mapping[str, Any]) -> bool:
    return "status" in fields and len(fields) > 1


def _plan_entry(schema: Mapping[str, Any], step: str, status: str) -> dict[str, Any]:
    entry = {name: step if value == "scripted" else value for name, value in example(schema).items()}
    return entry | {"status": status} | ({"priority": "medium"} if "priority" in entry else {})


@scenario("model", "capability.elicitation")
async def question_withheld(scene: ScenarioContext) -> None:
    await _ask_the_user(scene)
    scene.add(kept("capability.elicitation"))


@scenario("model", *_ELICITATION[1:])
async def question_declined(scene: ScenarioContext) -> None:
    turn = await _ask_the_user(scene)
    if turn.requests("elicitation/create"):
        with scene.blaming("elicitation.declined"):
            await scene.agent.response(turn.prompt)
        scene.add(kept("elicitation.declined"))
    raise not_offered("this kind of elicitation")


async def _ask_the_user(scene: ScenarioContext) -> ScenarioTurn:
    """Has the model call a tool for questions, where the agent has one."""
    tools = _tools_named(scene, "ask", "question", "elicit")
    if not tools:
        raise not_offered("a tool that asks the user")
    turn = scene.start(await scene.new_session(), call_tool(tools[0].name, **_filled(tools[0].schema)), say("I see."))
    await scene.soon(lambda: turn.is_over or turn.requests("elicitation/create"))
    if not turn.is_over and not turn.requests("elicitation/create"):  # it waits for an answer by some other way
        cancel(scene, turn).racing = True
    await scene.soon(lambda: turn.is_over)
    await scene.linger()
    return turn


def _filled(schema: Mapping[str, Any]) -> Any:
    """Like `example`, but with distinct items in each list, since a question needs options."""
    if isinstance(items := schema.get("items"), dict):
        made = [_filled(items) for _ in range(max(schema.get("minItems", 1), 1))]
        return [_numbered(item, number) for number, item in enumerate(made)]
    fields = as_object(schema, "properties")
    return {name: _filled(fields.get(name, {})) for name in schema.get("required", ())} if fields else example(schema)


def _numbered(item: Any, number: int) -> Any:
    if isinstance(item, dict):
        return {name: _numbered(value, number) for name, value in item.items()}
    return f"{item} {number}" if item == "scripted" else item


def _tools_named(scene: ScenarioContext, *names: str) -> list[OfferedTool]:
    return [tool for tool in scene.offer.tools if any(word.startswith(names) for word in words(tool.name))]


@scenario("turn", "session.system-prompt")
async def system_prompt(scene: ScenarioContext) -> None:
    id = "session.system-prompt"
    scene.require("sessionCapabilities.systemPrompt")
    content = [{"type": "text", "text": "Always mention the kestrel."}]
    session = await scene.new_session(blame=id, systemPrompt={"mode": "append", "content": content})
    turn = await scene.turn(session)
    if scene.survey.request:
        scene.judge(id, turn.model_saw("the kestrel"), "The model did not get the system prompt.", turn.prompt)
    unknown = {"cwd": session.cwd, "mcpServers": [], "systemPrompt": {"mode": "_harness_unknown", "content": content}}
    response = await scene.agent.response(request := scene.agent.send("session/new", unknown))
    scene.judge(id, response.error, "A system prompt in an unknown mode was accepted.", request, response)


@scenario("turn", "session.title")
async def title(scene: ScenarioContext) -> None:
    scene.require("sessionCapabilities.title")
    session = await scene.new_session()
    await scene.turn(session)
    with scene.blaming("session.title"):
        stored = dig(await scene.agent.call("session/set_title", session.params | {"title": "Ibis notes"}), "title")
    scene.add(kept("session.title"))
    if scene.agent.has("sessionCapabilities.list"):
        response = await scene.agent.response(scene.agent.send("session/list", {"cwd": session.cwd}))
        for found in objects(response.result, "sessions"):
            if found.get("sessionId") == session.id:
                detail = f"The title was set to {quote(stored)}, but is listed as {quote(found.get('title'))}."
                scene.judge("session.title", found.get("title") == stored, detail, response)

"""Features that only some agents have: plans, questions to the user, system prompts and titles."""

from collections.abc import Mapping
from typing import Any

from conformance.acp.findings import passed
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import not_supported
from conformance.acp.live.turn import ScenarioTurn
from conformance.acp.scenarios.cancelling import cancel
from conformance.acp.traffic import TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, as_object, as_string, dig, objects
from mock_sandbox import call_tool, say
from mock_sandbox.model.schemas import example
from mock_sandbox.model.tools import OfferedTool, words

_STEPS = ("Read the map", "Pack the bag", "Leave the house")


@scenario("model", "plan.reported", "plan.complete")
async def plan(context: ScenarioContext) -> None:
    """Each time that the model writes a plan with the agent's tool, the client gets all of it."""
    tool, argument = _plan_tool(context)
    entry_schema = tool.properties[argument]["items"]
    calls = []
    for statuses in (("in_progress", "pending", "pending"), ("completed", "in_progress", "pending")):
        entries = [_plan_entry(entry_schema, step, status) for step, status in zip(_STEPS, statuses, strict=True)]
        calls.append(call_tool(tool.name, **example(tool.schema) | {argument: entries}))
    turn = await context.turn(await context.new_session(), *calls, say("That is the plan."), may_fail=True)
    plans = [entry for entry in turn.prompt.updates if _plan_steps(entry)]
    if plans or any(call.status == "completed" for call in turn.calls):
        detail = f"The model wrote its plan twice, and the client got {len(plans)} plan updates."
        context.judge("plan.reported", len(plans) >= len(calls), detail, turn.prompt, turn.end)
    if len(plans) >= len(calls) and _plan_in(plans[-1]).get("type") != "markdown":  # which has no statuses
        statuses_shown = [as_string(step, "status") for step in objects(_plan_in(plans[-1]), "entries")]
        detail = f"The model finished the first step, but the last update has the statuses {quote(statuses_shown)}."
        context.judge("plan.reported", "completed" in statuses_shown, detail, plans[-1])
    for entry in plans:
        shown = " ".join(_plan_steps(entry))
        missing = [step for step in _STEPS if step not in shown]
        context.judge("plan.complete", not missing, f"The update leaves out {quote(missing)}.", entry)


def _plan_steps(entry: TrafficEntry) -> list[str]:
    """Return the steps of an update that holds a plan. One in Markdown counts as a single step."""
    if entry.update_kind != ("plan" if entry.version == 1 else "plan_update"):
        return []
    plan = _plan_in(entry)
    if plan.get("type") == "markdown":
        return [as_string(plan, "content")]
    return [as_string(step, "content") for step in objects(plan, "entries")]


def _plan_in(entry: TrafficEntry) -> JsonObject:
    return entry.update if entry.version == 1 else as_object(entry.update, "plan")


def _plan_tool(context: ScenarioContext) -> tuple[OfferedTool, str]:
    """Find the tool that writes a plan, and its argument that lists the entries, or end the scenario."""
    for tool in _tools_named(context, "plan", "todo", "todos"):
        for argument, schema in tool.properties.items():
            entry_fields = as_object(schema, "items", "properties")
            if "status" in entry_fields and len(entry_fields) > 1:
                return tool, argument
    raise not_supported("a tool that writes a plan")


def _plan_entry(schema: Mapping[str, Any], step: str, status: str) -> dict[str, Any]:
    entry = {name: step if value == "scripted" else value for name, value in example(schema).items()}
    entry["status"] = status
    if "priority" in entry:
        entry["priority"] = "medium"
    return entry


@scenario("model", "capability.elicitation")
async def question_withheld(context: ScenarioContext) -> None:
    """The model has a question for the user, and the agent does not elicit from a client that cannot."""
    turn = await _ask_the_user(context)
    if any(request.calls for request in turn.model_requests):
        context.add(passed("capability.elicitation"))


@scenario("model", "elicitation.declined", "elicitation.ids", "elicitation.url")
async def question_declined(context: ScenarioContext) -> None:
    """The turn ends although the client declines an elicitation."""
    turn = await _ask_the_user(context)
    if turn.requests("elicitation/create"):
        with context.failure_breaks("elicitation.declined"):
            await context.end_of(turn)
        context.add(passed("elicitation.declined"))
    raise not_supported("this kind of elicitation")


async def _ask_the_user(context: ScenarioContext) -> ScenarioTurn:
    """Have the model call the agent's tool for questions, or end the scenario if there is none."""
    tools = _tools_named(context, "ask", "question", "elicit")
    if not tools:
        raise not_supported("a tool that asks the user")
    turn = context.start(
        await context.new_session(), call_tool(tools[0].name, **_filled(tools[0].schema)), say("I see.")
    )
    await context.soon(lambda: turn.is_over or turn.requests("elicitation/create"))
    if not turn.is_over and not turn.requests("elicitation/create"):  # it waits for an answer by some other way
        context.traffic.set_racing(cancel(context, turn), True)
    await context.soon(lambda: turn.is_over)
    await context.listen()
    return turn


def _filled(schema: Mapping[str, Any]) -> Any:
    """Like `example`, but with distinct items in each list, since a question needs options."""
    items = schema.get("items")
    if isinstance(items, dict):
        made = [_filled(items) for _ in range(max(schema.get("minItems", 1), 1))]
        return [_numbered(item, number) for number, item in enumerate(made)]
    fields = as_object(schema, "properties")
    if not fields:
        return example(schema)
    return {name: _filled(fields.get(name, {})) for name in schema.get("required", ())}


def _numbered(item: Any, number: int) -> Any:
    if isinstance(item, dict):
        return {name: _numbered(value, number) for name, value in item.items()}
    return f"{item} {number}" if item == "scripted" else item


def _tools_named(context: ScenarioContext, *prefixes: str) -> list[OfferedTool]:
    def fits(tool: OfferedTool) -> bool:
        return any(word.startswith(prefixes) for word in words(tool.name))

    return list(filter(fits, context.sample_request.tools))


@scenario("turn", "session.system-prompt")
async def system_prompt(context: ScenarioContext) -> None:
    """A system prompt given to `session/new` reaches the model, and one in an unknown mode is refused."""
    id = "session.system-prompt"
    context.require("sessionCapabilities.systemPrompt")
    content = [{"type": "text", "text": "Always mention the kestrel."}]
    session = await context.new_session(requirement=id, systemPrompt={"mode": "append", "content": content})
    turn = await context.turn(session)
    if context.has_model:
        context.judge(id, turn.model_saw("the kestrel"), "The model did not get the system prompt.", turn.prompt)
    unknown = {"cwd": session.cwd, "mcpServers": [], "systemPrompt": {"mode": "_harness_unknown", "content": content}}
    request = context.agent.send("session/new", unknown)
    response = await context.agent.response(request)
    if not response.error:
        context.judge(id, False, "A system prompt in an unknown mode was accepted.", request, response)


@scenario("turn", "session.title")
async def title(context: ScenarioContext) -> None:
    """A session's title can be set, and is then listed."""
    context.require("sessionCapabilities.title")
    session = await context.new_session()
    await context.turn(session)
    with context.failure_breaks("session.title"):
        stored = dig(await context.agent.call("session/set_title", session.params | {"title": "Ibis notes"}), "title")
    is_kept = "ibis" in str(stored).lower()  # an agent may tidy a title
    if not is_kept or not context.agent.has("sessionCapabilities.list"):
        detail = f'The title was set to "Ibis notes", but the result gives {quote(stored)}.'
        context.judge("session.title", is_kept, detail, *list(context.traffic.results("session/set_title"))[-1:])
    else:
        response = await context.agent.response(context.agent.send("session/list", {"cwd": session.cwd}))
        for found in objects(response.result, "sessions"):
            if found.get("sessionId") == session.id:
                detail = f"The title was set to {quote(stored)}, but is listed as {quote(found.get('title'))}."
                context.judge("session.title", found.get("title") == stored, detail, response)

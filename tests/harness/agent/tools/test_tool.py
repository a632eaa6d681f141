"""Host tools: their schemas, running them, and their failures."""

import asyncio
import sys
import threading
from datetime import date
from functools import partial
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from harness import SettingsError, Tool, ToolContext, limits
from tests.support.scripted import (
    agent_for,
    builtin,
    call,
    drain,
    echo,
    finish,
    host_call,
    reply,
    result,
    step,
    types,
)

pytestmark = pytest.mark.usefixtures("no_stray_tasks")


class Order(BaseModel):
    item: str
    due: date


async def outcome_of(tmp_path, tool, input=None, **settings):
    agent = agent_for(tmp_path, [*host_call("c", "it", input), *reply("ok")], tools={"it": tool}, **settings)
    async with agent.create_session() as session:
        done = await session.generate("go")
    ((_, output, is_error, _),) = agent.harness.bridge.sent("result")
    assert types(done.steps[0].content) == ["tool-call", "tool-error" if is_error else "tool-result"]
    return output, is_error


async def test_an_input_is_validated_once(tmp_path):
    validated = []

    def note(n):
        validated.append(n)
        return n + 1

    async def double(n: Annotated[int, AfterValidator(note)]):
        return 2 * n

    assert await outcome_of(tmp_path, double, {"n": 1}) == (4, False)
    assert validated == [1]


@pytest.mark.parametrize("schema", [{"type": "object"}, dict[str, list[int]]])
async def test_a_tool_that_changes_its_input_changes_no_part(tmp_path, schema):
    async def empty(given):
        given["items"].clear()

    script = [*host_call("c", "empty", {"items": [1]}), *reply("ok")]
    async with agent_for(tmp_path, script, tools=[Tool(empty, input_schema=schema)]).create_session() as session:
        done = await session.generate("go")
    assert [part.input for part in done.steps[0].content] == [{"items": [1]}, {"items": [1]}]


def test_a_function_describes_itself():
    def forecast(city: Annotated[str, Field(description="Where")], context: ToolContext, unit: Literal["c", "f"] = "c"):
        """Tomorrow's weather."""

    assert Tool(forecast).spec.to_wire() == {
        "name": "forecast",
        "description": "Tomorrow's weather.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "Where"},
                "unit": {"type": "string", "enum": ["c", "f"], "default": "c"},
            },
            "required": ["city"],
            "additionalProperties": False,
        },
    }
    assert Tool(lambda: 1, name="none").spec.input_schema["type"] == "object"


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        ([lambda: 1], "has no name"),
        ([Tool(name="a"), Tool(name="a")], "Two tools are named 'a'"),
        ({"a": lambda *values: 1}, "cannot be passed by name"),
        (["lookup"], "not a str"),
        ([Tool(name="askUserQuestions")], "is taken"),
    ],
)
def test_an_unusable_tool_is_refused_at_construction(tmp_path, tools, cause):
    with pytest.raises(SettingsError, match=cause):
        agent_for(tmp_path, tools=tools)


def test_a_parameter_that_json_cannot_hold_is_refused():
    def hold(lock: threading.Event): ...

    with pytest.raises(SettingsError, match="schema of tool 'hold'"):
        Tool(hold)


async def test_input_is_typed_and_output_becomes_json(tmp_path):
    async def postpone(order: Order, days: int = 1):
        return Order(item=order.item, due=date.fromordinal(order.due.toordinal() + days))

    outcome = await outcome_of(tmp_path, postpone, {"order": {"item": "tea", "due": "2030-01-31"}})
    assert outcome == ({"item": "tea", "due": "2030-02-01"}, False)


@pytest.mark.parametrize(
    "tool",
    [
        Tool(lambda order: order.item, input_schema=Order),
        Tool(lambda given: given["item"], input_schema={"type": "object", "required": ["item"]}),
        partial(lambda suffix, item, due: item + suffix, ""),
        lambda **given: asyncio.sleep(0, given["item"]),
    ],
)
async def test_other_ways_to_write_a_tool(tmp_path, tool):
    assert await outcome_of(tmp_path, tool, {"item": "tea", "due": "2030-01-31"}) == ("tea", False)


def count(n: int):
    pytest.fail("the tool ran")


@pytest.mark.parametrize(
    "tool", [count, Tool(lambda given: count(**given), input_schema={"properties": {"n": {"type": "integer"}}})]
)
async def test_a_tool_never_runs_on_invalid_input(tmp_path, tool):
    output, is_error = await outcome_of(tmp_path, tool, {"n": "many"})
    assert is_error
    assert output["error"].startswith("Invalid input for tool 'it': n: ")


async def test_a_remote_schema_reference_is_not_fetched(tmp_path):
    tool = Tool(lambda given: count(**given), input_schema={"$ref": "http://127.0.0.1:1/schema"})
    output, _ = await outcome_of(tmp_path, tool)
    assert "leads nowhere" in output["error"]


async def cancels_itself():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        (lambda: {}["key"], "KeyError: 'key'"),
        (lambda: sys.exit(3), "SystemExit: 3"),
        (lambda: next(iter(())), "RuntimeError: the tool raised StopIteration"),
        (lambda: object(), "PydanticSerializationError: "),
        (cancels_itself, "CancelledError"),
    ],
)
async def test_a_failure_goes_to_the_model_as_an_error(tmp_path, tool, message):
    output, is_error = await outcome_of(tmp_path, tool)
    assert is_error
    assert output["error"].startswith(message)


async def test_a_result_too_large_for_a_frame_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FRAME_BYTES", 2 * limits.MIB)
    output, _ = await outcome_of(tmp_path, lambda: "x" * 2 * limits.MIB)
    assert "frame limit" in output["error"]


async def test_tools_of_one_step_run_at_the_same_time(tmp_path):
    meeting = threading.Barrier(40, timeout=30)
    ids = [str(number) for number in range(40)]
    script = [*(call(id, "meet") for id in ids), *(echo(id, "meet") for id in ids), step(), finish()]
    async with agent_for(tmp_path, script, tools={"meet": lambda: meeting.wait()}).create_session() as session:
        assert {outcome.output for outcome in (await session.generate("go")).tool_results} == set(range(40))


async def test_a_generators_values_are_preliminary_and_its_last_is_submitted(tmp_path):
    seen = asyncio.Event()

    async def slowly():
        yield "half"
        await seen.wait()
        yield "all"

    def blocking():
        yield 1
        yield 2

    agent = agent_for(
        tmp_path, [*host_call("a", "slowly"), *host_call("b", "blocking"), finish()], tools=[slowly, blocking]
    )
    outputs = []
    async with agent.create_session() as session:
        stream = session.stream("go")
        async for part in stream:
            if part.type == "tool-result":
                outputs.append((part.output, part.preliminary))
                seen.set()
    assert outputs == [("half", True), ("all", True), ("all", None), (1, True), (2, True), (2, None)]
    assert [outcome.output for outcome in (await stream.result()).tool_results] == ["all", 2]


async def test_a_tool_gets_the_original_path_its_context_and_a_restricted_sandbox(tmp_path):
    async def save(path: str, context: ToolContext[int]):
        await context.sandbox.write_text(path, "x")
        return [path == f"{context.work_dir}/a", context.context, hasattr(context.sandbox, "stop"), f"in {path}"]

    path = f"{tmp_path}/box/repo/a"
    agent = agent_for(
        tmp_path,
        [*host_call("c", "save", {"path": path}), finish()],
        tools=[Tool(save, context_schema=int)],
        tools_context={"save": "7"},
        sandbox_config={"work_dir": "repo"},
    )
    async with agent.create_session() as session:
        (outcome,) = (await session.generate("go")).tool_results
    assert (outcome.input, outcome.output) == ({"path": path}, [True, 7, False, f"in {path}"])
    assert (tmp_path / "box/repo/a").read_text() == "x"


async def test_the_model_learns_nothing_of_an_invalid_context(tmp_path, caplog):
    outcome = await outcome_of(tmp_path, Tool(lambda: 1, context_schema=int), tools_context={"it": "hunter2"})
    assert outcome == ({"error": "Error: The tool could not be run."}, True)
    assert "context_schema" in caplog.text
    assert "hunter2" not in caplog.text


async def test_a_result_that_the_runtime_does_not_repeat_is_still_reported_once(tmp_path):
    script = [call("c", "it"), step("tool-calls"), result("c", "it", 5), finish()]
    async with agent_for(tmp_path, script, tools={"it": lambda: 5}).create_session() as session:
        parts = await drain(session.stream("go"))
    assert types(parts) == ["start", "start-step", "tool-call", "tool-result", "finish-step", "finish"]
    assert parts[3].output == 5


async def test_calls_are_checked_against_the_merged_tools(tmp_path):
    script = [
        builtin("fine"),
        builtin("mistyped", input={"command": 1}),
        builtin("unknown", "mystery"),
        builtin("dynamic", "mystery", dynamic=True),
        {**builtin("garbled"), "input": "{oops"},
        result("fine", "bash", "no such file", isError=True),
        step(),
        finish(),
    ]
    async with agent_for(tmp_path, script).create_session() as session:
        done = await session.generate("go")
    assert [(c.invalid, c.dynamic) for c in done.tool_calls] == [
        (None, None),
        (True, True),
        (True, True),
        (None, True),
        (True, True),
    ]
    assert "no tool named 'mystery'" in done.tool_calls[2].error
    assert done.tool_calls[4].input == "{oops"
    assert [failure.error for failure in done.tool_errors] == ["no such file"]


def orders_of(user: str, item: str, **more: str):
    return [user, item]


async def test_what_a_partial_has_bound_is_hidden_from_the_model_and_cannot_be_changed(tmp_path):
    tool = Tool(partial(orders_of, user="ann"))
    assert "ann" not in str(tool.spec.to_wire())
    assert list(tool.spec.input_schema["properties"]) == ["item"]
    output, *_ = await outcome_of(tmp_path, tool, {"item": "tea", "user": "bob"})
    assert output == ["ann", "tea"]


@pytest.mark.parametrize("annotation", [ToolContext | None, Annotated[ToolContext[int], "hidden"]])
async def test_a_context_parameter_may_be_optional_or_annotated(tmp_path, annotation):
    def tool(context: annotation = None):
        return context.tool_call_id

    assert (await outcome_of(tmp_path, tool))[0] == "c"


async def test_a_tool_may_have_upstreams_shape(tmp_path):
    tool = {"description": "Doubles.", "inputSchema": {"required": ["n"]}, "execute": lambda given: given["n"] * 2}
    assert (await outcome_of(tmp_path, tool, {"n": 2}))[0] == 4


def one_field(city: str): ...


def context_first(context: ToolContext, given): ...


@pytest.mark.parametrize("function", [one_field, lambda: None, lambda a, b: None, lambda **fields: None, context_first])
def test_a_function_that_cannot_take_the_whole_input_is_refused(function):
    with pytest.raises(SettingsError, match="the whole input as its first argument"):
        Tool(function, input_schema={"type": "object"})

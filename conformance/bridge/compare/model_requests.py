"""Whether the instructions and host tools of each `start` frame reach the model.

A transcript keeps neither the system prompt nor the tools' definitions. So what is expected comes from the recorded
`start` frame, and is compared with the live requests.
"""

from collections.abc import Iterator
from typing import Any

from conformance.bridge.compare.diff import ABSENT, Fault, Like, containing, diff_of, including, matches
from conformance.bridge.compare.tool_results import text_of
from conformance.bridge.transcript.format import Line, Transcript, commands_of, split_turns
from conformance.bridge.transcript.model_traffic import UNRECORDED, exchanges_in, of_the_main_agent, opening_of
from conformance.core.json_text import map_strings
from harness._util import codec
from harness._util.json_values import JsonObject, as_object, as_string, objects

_COMBINATORS = ("anyOf", "oneOf", "allOf")


def model_request_faults(recording: Transcript, live: Transcript, *, ours: bool) -> Iterator[Fault]:
    """A fault for each live request that lacks the instructions of its turn, or misdescribes a host tool.

    Another bridge may keep the first turn's settings and restate a schema, as upstream does.
    """
    starts = list(commands_of(recording.lines, "start"))
    instructed = _requests_with_instructions(live)
    for index, (start, lines) in enumerate(zip(starts, split_turns(live.lines)[1:], strict=False)):
        allowed = [start] if ours else [start, starts[0]]
        earlier = starts[:index] if ours else []
        for request in lines:
            if request.dir != "bridge>model" or UNRECORDED not in request.msg:
                continue
            if request in instructed:
                system = _system_prompt_of(request)
                choices = [_system_prompt_with(one, earlier) for one in allowed]
                yield from _unless_matched("the instructions differ", choices, system, start, request)
            for tool in objects(request.msg, UNRECORDED, "tools"):
                declared = [one for frame in allowed for one in objects(frame.msg, "tools")]
                wanted = [_definition_of(one, exact=ours) for one in declared if one["name"] == tool["name"]]
                found = {"description": tool.get("description", ""), "input_schema": tool.get("input_schema", ABSENT)}
                yield from _unless_matched(f"the host tool {tool['name']} differs", wanted, found, start, request)


def _unless_matched(problem: str, choices: list[Any], found: Any, start: Line, request: Line) -> Iterator[Fault]:
    if choices and not any(matches(choice, found) for choice in choices):
        yield Fault(start.number, f"{problem} in a request to the model", diff_of(choices[0], found), request)


def _requests_with_instructions(live: Transcript) -> set[Line]:
    """Those of the main agent. A request for a summary, which has no tools and opens differently, is not one."""
    requests = [exchange.request for exchange in of_the_main_agent(exchanges_in(live.lines))]
    return {one for one in requests if one.msg.get("tools") or opening_of(one.msg) == opening_of(requests[0].msg)}


def _system_prompt_of(request: Line) -> str:
    system = request.msg[UNRECORDED].get("system", "")
    if isinstance(system, list):
        return "\n".join(str(text_of([block])) for block in system)
    return str(system)


def _system_prompt_with(start: Line, earlier: list[Line]) -> Like:
    wanted = as_string(start.msg, "instructions")
    before = (as_string(line.msg, "instructions") for line in earlier)
    replaced = [text for text in before if text.strip() not in wanted]

    def accepts(system: str) -> bool:
        return (not wanted or _holds(system, wanted)) and not any(_holds(system, text) for text in replaced)

    return Like(f"a system prompt with the instructions {wanted!r}, and none of an earlier turn", accepts)


def _holds(system: str, instructions: str) -> bool:
    """The runtime has a prompt of its own too, so the instructions must stand on lines of their own within it."""
    return f"\n{codec.mend(instructions)}\n" in f"\n{system}\n"


def _definition_of(tool: JsonObject, *, exact: bool) -> JsonObject:
    tool = map_strings(tool, codec.mend)
    description = as_string(tool, "description")
    schema = as_object(tool, "inputSchema") | {"type": "object"}
    if not exact:
        properties = {name: including({}) for name in as_object(schema, "properties")}
        wanted = {"properties": properties} if properties else {}
        return {"description": description, "input_schema": including(wanted)}
    combinators = [codec.dumps_text(schema.pop(key)) for key in _COMBINATORS if key in schema]
    if not combinators:
        return {"description": description, "input_schema": schema}
    # The API refuses a combinator at the top of a schema, so the model must be told of it in the description.
    schema["properties"] = including(as_object(schema, "properties"))
    return {"description": containing(description, *combinators), "input_schema": schema}

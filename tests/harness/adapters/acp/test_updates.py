"""Every field of what an agent sends in a turn reaches the caller, or is on the documented list of what is left out."""

import base64
import json
import re
from itertools import count

import pytest

from harness.adapters.acp.bridge.usage import wire_usage
from harness.agent.usage import Usage
from harness.protocol.events import WireUsage
from tests.support.acp import agent_for, script, tool_call, tool_update
from tests.support.needs import ROOT

DEFINITIONS = json.loads((ROOT / "fixtures/acp/schema.json").read_text())["$defs"]
LIST = (ROOT / "docs/acp-turns.md").read_text().split("### What is left out")[1].split("\n## ")[0]
LEFT_OUT = set(re.findall(r"^\| `(\w+)` \|", LIST, re.MULTILINE))
numbers = count(7_000_001)


def samples(schema):
    """Values that have every field and variant between them. Each free value in them is one of a kind."""
    if "$ref" in schema:
        return samples(DEFINITIONS[schema["$ref"].rpartition("/")[2]])
    if "const" in schema:
        return [schema["const"]]
    facets = [samples(part) for part in schema.get("allOf", ())]
    if choices := schema.get("oneOf") or schema.get("anyOf"):
        facets.append([value for choice in choices for value in samples(choice)])
    for name, rule in schema.get("properties", {}).items():
        facets.append([{name: value} for value in samples(rule)])
    if facets:
        rows = ([facet[index % len(facet)] for facet in facets] for index in range(max(map(len, facets))))
        return [joined(row) for row in rows]
    kind = schema.get("type", "string")
    match kind if isinstance(kind, str) else kind[0]:
        case "array":
            return [[value] for value in samples(schema["items"])]
        case "null":
            return []
    return [kind]


def joined(values):
    return {key: item for value in values for key, item in value.items()} if len(values) > 1 else values[0]


def filled(value, planted, path=()):
    """The sample with a value of its own in place of each type's name. `planted` gets their paths."""
    if isinstance(value, dict):
        return {key: filled(item, planted, (*path, key)) for key, item in value.items()}
    if isinstance(value, list) and value[-1:] != ["null"]:
        return [filled(item, planted, path) for item in value]
    kind, number = value[0] if isinstance(value, list) else value, next(numbers)
    made = {"string": f"v{number}", "integer": number, "number": number, "object": {"key": number}, "boolean": True}
    if kind in made and kind != "boolean":
        planted[str(number)] = path
    return made.get(kind, value)


def test_the_list_has_only_names_from_the_schema():
    assert LEFT_OUT
    assert [name for name in LEFT_OUT if f'"{name}"' not in json.dumps(DEFINITIONS)] == []


def missing(planted, parts):
    wire = [part.to_wire() for part in parts]
    decoded = [base64.b64decode(one["data"]) for one in wire if one.get("data", "").endswith("=")]
    seen = json.dumps(wire) + repr(decoded)
    return sorted({path for number, path in planted.items() if number not in seen and LEFT_OUT.isdisjoint(path)})


async def test_every_field_of_every_update_reaches_the_caller_or_is_listed():
    planted, steps = {}, []
    for sample in samples(DEFINITIONS["SessionNotification"]):
        kind = sample["update"]["sessionUpdate"]
        steps.append(("update", filled(sample, planted, (kind,))["update"]))
    async with agent_for().create_session() as session:
        parts = [part async for part in session.stream(script(*steps))]
    assert parts[-1].type == "finish"
    assert len({path[0] for path in planted.values()}) == len(DEFINITIONS["SessionUpdate"]["oneOf"])
    assert missing(planted, parts) == []


async def test_every_field_of_a_permission_request_and_of_a_prompts_answer_does_too():
    asked, answered = {}, {}
    requests = [filled(sample, asked) for sample in samples(DEFINITIONS["RequestPermissionRequest"])]
    answers = [filled(sample, answered) for sample in samples(DEFINITIONS["PromptResponse"])]
    async with agent_for(permission_mode="allow-reads").create_session() as session:
        result = await session.generate(script(*(("permission", request["toolCall"]) for request in requests)))
        content = list(result.content)
        while not result.finished:
            result = await session.continue_generate([request.approve() for request in result.pending_approvals])
            content += result.content
        ends = [[part async for part in session.stream(script(("end", answer)))][-1] for answer in answers]
    assert missing(asked, content) == missing(answered, ends) == []
    assert [end.raw_finish_reason for end in ends] == [answer["stopReason"] for answer in answers]


async def test_media_links_and_what_stands_beside_a_result_have_their_places():
    image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    link = {"type": "resource_link", "uri": "file:///a", "name": "a"}
    diff = {"type": "diff", "path": "/a", "oldText": "1", "newText": "2"}
    picture = {"type": "content", "content": image}
    prompt = script(
        ("update", {"sessionUpdate": "agent_thought_chunk", "content": image}),
        ("update", {"sessionUpdate": "agent_message_chunk", "content": link}),
        tool_call("c", content=[diff], _meta={"terminal_output": {"data": "log"}}),
        tool_update("c", status="completed", rawOutput="ok", content=[picture]),
        tool_update("c", rawOutput="later"),
    )
    async with agent_for().create_session() as session:
        parts = [part async for part in session.stream(prompt)]
    last = {part.type: part for part in parts}
    assert (last["reasoning-file"].data, last["source"].url, last["source"].title) == ("AAAA", "file:///a", "a")
    assert last["tool-result"].output == "ok"
    details = {"title": "c", "content": [diff, picture], "terminal": {"output": "log"}}
    assert last["tool-result"].provider_metadata == {"acp": details}
    assert last["update"].fields == {"toolCallId": "c", "rawOutput": "later"}


@pytest.mark.parametrize(
    ("given", "made", "total", "expected"),
    [
        (7, 40, 577, (507, 70, 577)),
        (507, 70, 577, (507, 70, 577)),
        (7, 70, 577, (507, 70, 577)),
        (507, 40, 577, (507, 70, 577)),
        (407, 70, 577, (507, 70, 577)),
        (507, 70, 580, (507, 70, 580)),
        (7, 40, None, (507, 70, 577)),
        (7, 70, 77, (507, 70, 77)),
    ],
)
def test_usage_means_the_same_however_the_agent_counts(given, made, total, expected):
    counts = {"inputTokens": given, "outputTokens": made, "cachedReadTokens": 400, "cachedWriteTokens": 100}
    counts |= {"thoughtTokens": 30} | ({"totalTokens": total} if total else {})
    usage = Usage.from_wire(WireUsage.model_validate(wire_usage(counts)))
    assert (usage.input_tokens, usage.output_tokens, usage.total_tokens) == expected
    assert (usage.input_token_details.no_cache_tokens, usage.output_token_details.text_tokens) == (7, 40)

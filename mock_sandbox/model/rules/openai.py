"""What OpenAI's Chat Completions and Responses APIs refuse."""

import re

from harness._util.json_values import JsonObject, dig
from mock_sandbox.model.rules.refusal import RefusedRequestError

_NAME = re.compile(r"^[a-zA-Z0-9_-]+$")
_NAME_LENGTH = 128  # the reference says 64, but longer names are taken
_TYPE_NAMES: dict[type, str] = {str: "a string", list: "an array", dict: "an object"}
_ROLES = ("system", "assistant", "user", "function", "tool", "developer")
_INSTEAD_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio")
# For each kind of call: what errors call it, and the field that holds its input.
_CALLS = {"function_call": ("function call", "arguments"), "custom_tool_call": ("custom tool call", "input")}


def check_chat(body: JsonObject) -> None:
    """Raise `RefusedRequestError` if the Chat Completions API would refuse `body`."""
    if not body.get("model"):
        raise RefusedRequestError("you must provide a model parameter")
    _require(body, "", "messages", list)
    _refuse_empty_array(body, "", "messages")
    if body.get("tool_choice") and body.get("tools") is None:
        message = "Invalid value for 'tool_choice': 'tool_choice' is only allowed when 'tools' are specified."
        raise RefusedRequestError(message, param="tool_choice")
    if body.get("stream_options") and not body.get("stream"):
        message = "The 'stream_options' parameter is only allowed when 'stream' is enabled."
        raise RefusedRequestError(message, param="stream_options")
    for index, tool in enumerate(body.get("tools") or []):
        _require(tool, f"tools[{index}].", "type", str)
        if tool["type"] == "function":
            _require(tool, f"tools[{index}].", "function", dict)
            _check_function(tool["function"], f"tools[{index}].function.")
    for index, item in enumerate(body["messages"]):
        _check_chat_message(item, f"messages[{index}].")
    check_chat_calls(body)


def check_chat_calls(body: JsonObject) -> None:
    """Raise `RefusedRequestError` if the Chat Completions API would refuse the tool calls and results in `body`."""
    _check_chat_results(body["messages"])


def check_responses(body: JsonObject) -> None:
    """Raise `RefusedRequestError` if the Responses API would refuse `body`."""
    _require(body, "", "model", str)
    if not (body.get("input") or body.get("previous_response_id") or body.get("conversation")):
        message = "One of \"input\" or \"previous_response_id\" or 'prompt' or 'conversation_id' must be provided."
        raise RefusedRequestError(message, code="missing_required_parameter")
    for index, tool in enumerate(body.get("tools") or []):
        _require(tool, f"tools[{index}].", "type", str)
        if tool["type"] in ("function", "custom"):
            _check_function(tool, f"tools[{index}].")
    items = body["input"] if isinstance(body.get("input"), list) else []
    ids = set()
    for index, item in enumerate(items):
        _check_item(item, f"input[{index}].")
        if item.get("id") and item["id"] in ids:
            message = (
                f"Duplicate item found with id {item['id']}. Remove duplicate items from your input and try again."
            )
            raise RefusedRequestError(message, param="input")
        ids.add(item.get("id"))
    check_responses_calls(body)


def check_responses_calls(body: JsonObject) -> None:
    """Raise `RefusedRequestError` if the Responses API would refuse the tool calls and outputs in `body`."""
    items = body["input"] if isinstance(body.get("input"), list) else []
    # Either of these may stand for a call or an output that the request does not show.
    if not body.get("conversation") and not any(item_type(item) == "item_reference" for item in items):
        _check_outputs(items)


def item_type(item: JsonObject) -> str:
    """The type of an input item of the Responses API. Messages and references may leave it out."""
    kind: str = item.get("type") or ("item_reference" if item.keys() - {"type"} == {"id"} else "message")
    return kind


def _require(holder: JsonObject, path: str, name: str, kind: type) -> None:
    param = path + name
    if name not in holder:
        message = f"Missing required parameter: '{param}'."
        raise RefusedRequestError(message, param=param, code="missing_required_parameter")
    if not isinstance(holder[name], kind):
        message = f"Invalid type for '{param}': expected {_TYPE_NAMES[kind]}."
        raise RefusedRequestError(message, param=param, code="invalid_type")


def _refuse_empty_array(holder: JsonObject, path: str, name: str) -> None:
    if holder.get(name) == []:
        param = path + name
        message = f"Invalid '{param}': empty array. Expected an array with minimum length 1, but got an empty array."
        raise RefusedRequestError(message, param=param, code="empty_array")


def _check_name(holder: JsonObject, path: str) -> None:
    _require(holder, path, "name", str)
    name, param = holder["name"], f"{path}name"
    if len(name) > _NAME_LENGTH:
        message = (
            f"Invalid '{param}': string too long. Expected a string with maximum length {_NAME_LENGTH}, "
            f"but got a string with length {len(name)} instead."
        )
        raise RefusedRequestError(message, param=param, code="string_above_max_length")
    if not _NAME.fullmatch(name):
        message = (
            f"Invalid '{param}': string does not match pattern. "
            f"Expected a string that matches the pattern '{_NAME.pattern}'."
        )
        raise RefusedRequestError(message, param=param, code="invalid_value")


def _check_function(function: JsonObject, path: str) -> None:
    _check_name(function, path)
    kind = dig(function, "parameters", "type")
    if isinstance(kind, str) and kind != "object":
        message = (
            f"Invalid schema for function '{function['name']}': "
            f"schema must be a JSON Schema of 'type: \"object\"', got 'type: \"{kind}\"'."
        )
        raise RefusedRequestError(message, param=f"{path}parameters", code="invalid_function_parameters")


def _check_role(message: JsonObject, path: str, roles: tuple[str, ...]) -> None:
    _require(message, path, "role", str)
    if message["role"] not in roles:
        text = f"Invalid value: '{message['role']}'. Supported values are: {', '.join(map(repr, roles))}."
        raise RefusedRequestError(text, param=f"{path}role", code="invalid_value")


def _check_chat_message(message: JsonObject, path: str) -> None:
    _check_role(message, path, _ROLES)
    if message["role"] == "assistant":
        _refuse_empty_array(message, path, "tool_calls")
    needs_content = message["role"] != "function" and not any(map(message.get, _INSTEAD_OF_CONTENT))
    if needs_content and message.get("content") is None:
        raise RefusedRequestError("Invalid value for 'content': expected a string, got null.", param=f"{path}content")
    if message["role"] == "tool":
        _require(message, path, "tool_call_id", str)
    for index, call in enumerate(message.get("tool_calls") or []):
        call_path = f"{path}tool_calls[{index}]."
        _require(call, call_path, "id", str)
        _require(call, call_path, "type", str)
        if call["type"] == "function":
            _require(call, call_path, "function", dict)
            _check_name(call["function"], f"{call_path}function.")
            _require(call["function"], f"{call_path}function.", "arguments", str)


def _check_chat_results(messages: list[JsonObject]) -> None:
    """A message with calls is followed at once by one result for each."""
    answered: dict[str, bool] = {}  # for the calls of the last message that is not a result
    for index, message in enumerate(messages):
        if message["role"] != "tool":
            _refuse_unanswered(answered, f"messages.[{index}].role")
            answered = {call["id"]: False for call in message.get("tool_calls") or []}
            continue
        id = message["tool_call_id"]
        if not answered:
            text = "messages with role 'tool' must be a response to a preceeding message with 'tool_calls'."
            raise RefusedRequestError(f"Invalid parameter: {text}", param=f"messages.[{index}].role")
        if id not in answered:
            text = f"'tool_call_id' of '{id}' not found in 'tool_calls' of previous message."
            raise RefusedRequestError(f"Invalid parameter: {text}", param=f"messages.[{index}].tool_call_id")
        if answered[id]:
            text = f"Duplicate value for 'tool_call_id' of '{id}'."
            raise RefusedRequestError(f"Invalid parameter: {text}", param=f"messages.[{index}].tool_call_id")
        answered[id] = True
    _refuse_unanswered(answered, "messages")


def _refuse_unanswered(answered: dict[str, bool], param: str) -> None:
    if missing := [id for id, has_result in answered.items() if not has_result]:
        message = (
            "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
            f"'tool_call_id'. The following tool_call_ids did not have response messages: {', '.join(missing)}"
        )
        raise RefusedRequestError(message, param=param)


def _check_item(item: JsonObject, path: str) -> None:
    kind = item_type(item)
    if kind == "message":
        _check_role(item, path, ("assistant", "system", "developer", "user"))
        if not isinstance(item.get("content"), list):
            _require(item, path, "content", str)
    elif kind in _CALLS:
        _require(item, path, "call_id", str)
        _check_name(item, path)
        _require(item, path, _CALLS[kind][1], str)
    elif kind.removesuffix("_output") in _CALLS and not isinstance(item.get("output"), list):
        _require(item, path, "output", str)


def _check_outputs(items: list[JsonObject]) -> None:
    """Each output has its call, and each call has its output unless it runs in the background."""
    calls = {item["call_id"]: item for item in items if item_type(item) in _CALLS}
    answered = set()
    for item in items:
        kind = item_type(item).removesuffix("_output")
        if kind == item_type(item) or not item.get("call_id"):
            continue
        if kind in _CALLS and item["call_id"] not in calls:
            message = f"No tool call found for {_CALLS[kind][0]} output with call_id {item['call_id']}."
            raise RefusedRequestError(message, param="input")
        answered.add(item["call_id"])
    for id, call in calls.items():
        if id not in answered and not call.get("async"):
            raise RefusedRequestError(f"No tool output found for {_CALLS[call['type']][0]} {id}.", param="input")

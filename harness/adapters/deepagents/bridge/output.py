"""Structured output: the schema is offered as a tool, and a call that fits it is the turn's answer."""

import re
from collections.abc import Collection

from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge.outcome import CallOutcome
from harness.adapters.deepagents.bridge.schemas import fits_a_tool, under_value
from harness.errors import CapabilityUnsupportedError

_RETRIES = 3


class OutputTool:
    """The tool that takes the answer. Raises `CapabilityUnsupportedError` if `response_format` has no schema."""

    def __init__(self, response_format: JsonObject, taken_names: Collection[str]) -> None:
        schema = response_format.get("schema")
        if not isinstance(schema, dict):
            raise CapabilityUnsupportedError("Deep Agents needs a schema for JSON output")
        self.name = _tool_name(schema, taken_names)
        self._wrapped = not fits_a_tool(schema)
        self._schema = under_value(schema) if self._wrapped else schema
        self._retries_left = _RETRIES
        description = response_format.get("description") or schema.get("description") or ""
        self.definition = {
            "name": self.name,
            "description": f"Give your final answer by calling this tool once. {description}".strip(),
            "input_schema": self._schema,
        }

    def check(self, arguments: JsonObject) -> CallOutcome:
        """The answer as JSON, or an error that says what to correct. With no retries left, any answer passes.

        The host checks the answer again, and reports one that is still wrong.
        """
        # These are slow to import, and most turns have no schema.
        from jsonschema.exceptions import best_match
        from jsonschema.validators import validator_for
        from referencing import Registry

        if self._retries_left:
            # An empty registry keeps the validator from fetching remote references.
            validator = validator_for(self._schema)(self._schema, registry=Registry())
            if error := best_match(validator.iter_errors(arguments)):
                self._retries_left -= 1
                advice = f"The answer does not fit the schema at {error.json_path}: {error.message}. Try again."
                return CallOutcome(advice, failed=True)
        answer = arguments.get("value") if self._wrapped else arguments
        return CallOutcome(codec.dumps_text(answer), failed=False)


def _tool_name(schema: JsonObject, taken_names: Collection[str]) -> str:
    title = str(schema.get("title", ""))
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", title) and title not in taken_names:
        return title
    return "extract-1"

"""Structured output: the schema is offered as a tool, and a call that fits it is the turn's answer."""

import re

from harness._util import codec
from harness.adapters.deepagents.bridge.schemas import fits_a_tool, under_value
from harness.errors import CapabilityUnsupportedError
from harness.protocol.frames import Frame

RETRIES = 3


class OutputTool:
    def __init__(self, response_format: Frame, taken: set[str]) -> None:
        """`taken` holds the names of the other tools."""
        if not isinstance(schema := response_format.get("schema"), dict):
            raise CapabilityUnsupportedError("Deep Agents needs a schema for JSON output")
        title = str(schema.get("title"))
        usable = "title" in schema and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", title) and title not in taken
        self.name = title if usable else "extract-1"
        self._wrapped = not fits_a_tool(schema)
        self._schema = under_value(schema) if self._wrapped else schema
        self._retries = RETRIES
        description = response_format.get("description") or schema.get("description") or ""
        self.tool = {
            "name": self.name,
            "description": f"Give your final answer by calling this tool once. {description}".strip(),
            "input_schema": self._schema,
        }

    def judge(self, arguments: Frame) -> tuple[str, bool]:
        """The answer's JSON and False, or what to correct and True. The host reports an answer that stays wrong."""
        from jsonschema.exceptions import best_match
        from jsonschema.validators import validator_for
        from referencing import Registry

        # An empty registry keeps the validator from fetching remote references.
        validator = validator_for(self._schema)(self._schema, registry=Registry())
        if self._retries and (error := best_match(validator.iter_errors(arguments))):
            self._retries -= 1
            return f"The answer does not fit the schema at {error.json_path}: {error.message}. Try again.", True
        return codec.dumps_text(arguments.get("value") if self._wrapped else arguments), False

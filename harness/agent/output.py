"""Structured output: asking for it, and reading it whole or as it grows."""

from collections.abc import Mapping
from typing import Any, Generic, get_origin

from pydantic import Field, create_model
from pydantic_core import from_json
from typing_extensions import TypeVar

from harness._util import codec
from harness._util.json_values import JsonObject, present
from harness._util.models import Settings, validating
from harness.agent.parts import BlockPart, DeltaPart, Part
from harness.agent.schemas import Schema
from harness.agent.serialization import mend_strings
from harness.errors import LimitError, OutputError

OutputT = TypeVar("OutputT", default=Any)


class _ResponseFormat(Settings):
    type: str
    json_schema: JsonObject = Field(alias="schema")
    name: str | None = None
    description: str | None = None


class Output(Generic[OutputT]):
    """The shape of an agent's structured output. Pass it as `output=` to give that a name or a description.

    Runtimes want an object, so any other type is asked for inside one, as the AI SDK does, and taken out again.

    Args:
        schema: A type that pydantic can validate, JSON Schema, or the AI SDK's `responseFormat`.
        name: What the runtime is told that the output is called.
        description: What the runtime is told that it is for.

    Attributes:
        is_list: Whether `schema` is a list type, as `Stream.element_stream` needs.
        response_format: What is sent to the runtime.

    Raises:
        SettingsError: `schema` cannot be written as JSON Schema.
    """

    def __init__(
        self, schema: type[OutputT] | Mapping[str, Any], *, name: str | None = None, description: str | None = None
    ) -> None:
        if isinstance(schema, Mapping) and schema.get("type") == "json":  # the AI SDK's `responseFormat`
            with validating("output"):
                given = _ResponseFormat.model_validate(schema)
            schema = given.json_schema
            name = name or given.name
            description = description or given.description
        self._schema = Schema(schema, "the output")
        self.is_list = (get_origin(schema) or schema) is list
        self._key = None  # the field of the object that a value of another type is wrapped in
        if not isinstance(schema, Mapping) and self._schema.json.get("type") != "object":
            self._key = "elements" if self.is_list else "result"
            fields: dict[str, Any] = {self._key: (schema, ...)}
            self._schema = Schema(create_model("Output", **fields), "the output")
        self.response_format = present(type="json", schema=self._schema.json, name=name, description=description)

    def parse(self, text: str) -> OutputT:
        """Return the validated value of an agent's final `text`.

        Raises:
            OutputError: The text is not JSON, or does not fit the schema.
        """
        try:
            value = mend_strings(codec.loads(text))
        except (ValueError, LimitError) as error:
            raise OutputError(f"The agent's final text is not JSON: {error}", text=text) from None
        try:
            value = self._schema.validate_json_value(value)
        except ValueError as error:
            raise OutputError(f"The agent's output does not fit its schema: {error}", text=text) from None
        result: OutputT = getattr(value, self._key) if self._key else value
        return result

    def parse_partial(self, text: bytearray) -> Any:
        """Return what the start of a `text` holds, as plain JSON values that are not validated, or None if nothing."""
        try:
            value = from_json(text, allow_partial="trailing-strings")
        except ValueError:
            return None
        if self._key:
            return value.get(self._key) if isinstance(value, dict) else None
        return value


class PartialOutputs:
    """Turns parts into the values that a text block has held so far."""

    _ALWAYS_PARSED_BYTES = 4096

    def __init__(self, output: Output[Any]) -> None:
        self._output = output
        self._text = bytearray()
        self._parsed_bytes = 0
        self._last: Any = None

    def __call__(self, part: Part) -> list[Any]:
        """Return the value so far, if this part has changed it."""
        if isinstance(part, DeltaPart) and part.type == "text-delta":
            self._text += part.text.encode()
            # Each value is parsed from the start. Spacing them out keeps the total work linear.
            if len(self._text) <= self._ALWAYS_PARSED_BYTES or len(self._text) > self._parsed_bytes * 1.05:
                return self._parse()
        elif _ends_text(part):
            values = self._parse()
            self._text.clear()
            return values
        return []

    def _parse(self) -> list[Any]:
        self._parsed_bytes = len(self._text)
        value = self._output.parse_partial(self._text)
        if value is None or value == self._last:
            return []
        self._last = value
        return [value]


class Elements:
    """Turns parts into the elements of a list output, each validated, once it is complete."""

    def __init__(self, output: Output[Any]) -> None:
        self._output = output
        self._partials = PartialOutputs(output)
        self._seen: list[Any] = []
        self._given = 0

    def __call__(self, part: Part) -> list[Any]:
        """Return the elements that this part has completed."""
        for value in self._partials(part):
            self._seen = value if isinstance(value, list) else []
        # Until the text ends, its last element may still grow.
        complete = len(self._seen) if _ends_text(part) else len(self._seen) - 1
        if complete <= self._given:
            return []
        fresh = self._seen[self._given : complete]
        self._given = complete
        return list(self._output.parse(codec.dumps_text({"elements": fresh})))


def _ends_text(part: Part) -> bool:
    return isinstance(part, BlockPart) and part.type == "text-end"

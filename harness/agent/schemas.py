"""The shape of a value, given as a Python type or as JSON Schema."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from harness._util import codec
from harness._util.models import describe
from harness.agent.serialization import mend_strings
from harness.errors import SettingsError


class _WithoutFieldTitles(GenerateJsonSchema):
    """A title that repeats the field's name only costs tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Schema:
    """Validates values against a type or JSON Schema. `subject` names it in the `SettingsError` for a bad schema."""

    def __init__(self, source: Any, subject: str) -> None:
        self._source = source
        self._subject = subject
        try:
            self._type = None if isinstance(source, Mapping) else TypeAdapter[Any](source)
        except PydanticUserError as error:
            raise self._unusable(error.message) from None

    @cached_property
    def json(self) -> dict[str, Any]:
        """The shape as JSON Schema."""
        if self._type is None:
            return dict(self._source)
        try:
            return self._type.json_schema(schema_generator=_WithoutFieldTitles)
        except PydanticUserError as error:
            raise self._unusable(error.message) from None

    def validate(self, value: Any) -> Any:
        """Return the typed value. Raises `ValueError` with the faulty fields."""
        if self._type is None:
            self._check(value)
            return value
        try:
            return self._type.validate_python(value)
        except ValidationError as error:
            raise ValueError(describe(error)) from None

    def validate_json_value(self, value: Any) -> Any:
        """As `validate`, for a value that came as JSON, where even a strict date is a string. It returns a copy."""
        if self._type is None:
            return self.validate(mend_strings(value))
        try:
            return self._type.validate_json(codec.dumps(value))
        except ValidationError as error:
            raise ValueError(describe(error)) from None

    @cached_property
    def _check(self) -> Callable[[Any], None]:
        # jsonschema is slow to import, and typed functions never need it.
        from jsonschema import Draft202012Validator, SchemaError, exceptions, validators
        from referencing import Registry
        from referencing.exceptions import Unresolvable

        dialect = validators.validator_for(self.json, default=Draft202012Validator)
        try:
            dialect.check_schema(self.json)
        except SchemaError as error:
            raise self._unusable(error.message) from None
        validator = dialect(self.json, registry=Registry())  # an empty registry fetches no remote `$ref`

        def check(value: Any) -> None:
            try:
                fault = exceptions.best_match(validator.iter_errors(value))
            except Unresolvable as error:
                raise self._unusable(f"its $ref {error.ref!r} leads nowhere") from None
            if fault:
                place = ".".join(map(str, fault.absolute_path))
                # Other messages quote the value, which may be huge or secret.
                named = fault.validator in ("required", "additionalProperties")
                problem = fault.message if named else f"must satisfy {fault.validator}: {fault.validator_value!r}"
                raise ValueError(f"{place}: {problem}" if place else problem)

        return check

    def _unusable(self, why: str) -> SettingsError:
        return SettingsError(f"The schema of {self._subject} cannot be used: {why}")

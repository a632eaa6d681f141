"""Base classes for typed objects that are snake_case in Python and camelCase in JSON."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from harness.errors import HarnessError, SettingsError


class WireModel(BaseModel):
    """Data from a peer or a saved state. Unknown fields are ignored (BR-17)."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    def to_wire(self) -> dict[str, Any]:
        """The JSON shape, with unset optional fields omitted and not null (BR-16)."""
        return self.model_dump(exclude_none=True)


class Settings(WireModel):
    """Input that a user wrote. A mistyped key is refused with the nearest valid one."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            valid = {key for name, field in cls.model_fields.items() for key in (name, field.alias or name)}
            for key in data:
                if key not in valid:
                    raise ValueError(f"unknown key {key!r}{suggestion(str(key), valid, listed=cls.model_fields)}")
        return data


def suggestion(word: str, valid: Collection[str], *, listed: Collection[str] = ()) -> str:
    """The end of a message about an unknown name: the valid one that is near it, or else all that are `listed`."""
    for nearest in get_close_matches(word, sorted(valid), n=1):
        return f"; did you mean {nearest!r}?"
    return f"; the choices are {', '.join(sorted(listed or valid))}" if valid else ""


def describe(error: ValidationError) -> str:
    """One line that names each faulty field, without its value, which may be a secret."""
    problems = []
    for problem in error.errors(include_input=False, include_url=False):
        place = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ")
        problems.append(f"{place}: {message}" if place else message)
    return "; ".join(problems)


@contextmanager
def validating(subject: str, error_type: type[HarnessError] = SettingsError) -> Iterator[None]:
    """Turn pydantic's error into one of ours that starts with `subject`, such as a file's name."""
    try:
        yield
    except ValidationError as error:
        raise error_type(f"{subject}: {describe(error)}") from None

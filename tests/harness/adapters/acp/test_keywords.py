"""The static types of `ACP`'s keywords say the same as the models that check them."""

import inspect
import re
from collections.abc import Mapping
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints, is_typeddict

from pydantic import BaseModel, JsonValue
from pydantic.alias_generators import to_snake

from harness.adapters import ACP
from harness.adapters.acp.keywords import AcpKeywords, AcpOverrides
from harness.adapters.acp.settings import AcpSettings
from harness.protocol.settings import PermissionMode


def is_model(hint):
    return inspect.isclass(hint) and issubclass(hint, BaseModel)


def keys_of(hint, *, has_alternatives=False):
    """For each key of a TypedDict or a model: whether it is required, and its shape."""
    hints = get_type_hints(hint)
    if is_typeddict(hint):
        return {key: (key in hint.__required_keys__, shape(hints[key])) for key in hints}
    # Among several models, `type` picks one, and so is required although it has a default.
    return {
        to_snake(field.alias): (field.is_required() or (has_alternatives and name == "type"), shape(hints[name]))
        for name, field in hint.model_fields.items()
    }


def shape(hint, *, has_alternatives=False):
    """A type in a form that is the same for a model and its TypedDict, a list and a tuple, a dict and a Mapping."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        shapes = frozenset(shape(one, has_alternatives=sum(map(is_model, arguments)) > 1) for one in arguments)
        return shapes if len(shapes) > 1 else next(iter(shapes))
    if origin in (list, tuple):
        return "list", shape(arguments[0])
    if origin is dict and arguments[0] == PermissionMode:
        return frozenset((mode, (True, shape(arguments[1]))) for mode in get_args(PermissionMode))
    if origin in (dict, Mapping):
        return "mapping", shape(arguments[1])
    if is_typeddict(hint) or is_model(hint):
        return frozenset(keys_of(hint, has_alternatives=has_alternatives).items())
    return Any if hint is JsonValue else hint


def test_the_keywords_have_the_names_and_types_of_the_settings_at_every_depth():
    assert keys_of(AcpKeywords) == keys_of(AcpSettings)


def test_the_overrides_are_the_keywords_with_none_required():
    assert get_type_hints(AcpOverrides) == get_type_hints(AcpKeywords)
    assert not AcpOverrides.__required_keys__


def test_the_docstring_explains_each_keyword_and_no_other():
    arguments = inspect.getdoc(ACP).split("Args:")[1].split("\n\n")[0]
    assert set(re.findall(r"^    (\w+):", arguments, re.MULTILINE)) == set(AcpSettings.model_fields)

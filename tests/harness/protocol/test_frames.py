"""The types that a sender writes agree with the models and checks that the receiver reads with."""

from typing import get_args, get_type_hints, is_typeddict

import pytest

from harness.bridge.server.commands import _SHAPES
from harness.protocol import events, frames, settings


def by_type(union, type_of):
    return {name: member for member in get_args(union) for name in get_args(type_of(member))}


FRAMES = by_type(frames.BridgeFrame, lambda frame: get_type_hints(frame)["type"])
COMMANDS = by_type(frames.Command, lambda command: get_type_hints(command)["type"])
MODELS = by_type(events._WireEvent, lambda model: model.model_fields["type"].annotation)
PARTS = {
    frames.FinishReasonDict: events.FinishReason,
    frames.InputTokensDict: events.InputTokens,
    frames.OutputTokensDict: events.OutputTokens,
    frames.UsageDict: events.WireUsage,
    frames.ToolSpecDict: settings.ToolSpec,
    frames.BuiltinFilteringDict: settings.BuiltinFiltering,
    frames.DebugSettingsDict: settings.DebugSettings,
}


def test_the_host_has_a_model_for_each_frame_and_no_other():
    assert FRAMES.keys() == MODELS.keys() == events.WIRE_TYPES


@pytest.mark.parametrize(("written", "model"), [*((FRAMES[name], MODELS.get(name)) for name in FRAMES), *PARTS.items()])
def test_a_frame_and_its_model_have_the_same_fields(written, model):
    assert is_typeddict(written)
    hints = get_type_hints(written)
    fields = {field.alias: field for field in model.model_fields.values()}
    assert hints.keys() == fields.keys()
    assert written.__required_keys__ - {"type"} == {key for key in fields if fields[key].is_required()} - {"type"}
    for key in hints.keys() - {"error"}:  # the host takes an error of any shape
        hint = PARTS.get(hints[key], hints[key])
        assert fields[key].annotation in (hint, hint | None), key


@pytest.mark.parametrize("name", COMMANDS)
def test_the_bridge_checks_a_command_for_the_fields_of_its_type(name):
    required, optional = _SHAPES.get(name, ({}, {}))
    assert required.keys() == COMMANDS[name].__required_keys__ - {"type"}
    assert optional.keys() <= COMMANDS[name].__optional_keys__

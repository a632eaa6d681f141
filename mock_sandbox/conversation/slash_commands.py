"""Tells a `/command` from a prompt, so that a mistyped command does not reach the model."""

import os
import re
from collections.abc import Collection

from harness._util.json_values import objects
from harness._util.models import suggestion
from harness.agent.parts import Part, UpdatePart
from harness.errors import SettingsError
from mock_sandbox.settings import Spec

_COMMAND = re.compile(r"/(?P<escaped>/(?=\w))?[\w:?-]*(?=\s|\Z)")


def as_prompt(text: str, agent_commands: Collection[str], own_commands: Collection[str] = ()) -> str:
    """What to send for `text`. A doubled slash, as in `//name`, stands for one and is always sent.

    Raises:
        SettingsError: It starts with a `/word` that is neither a command of the agent's nor a path.
    """
    found = _COMMAND.match(text.lstrip())
    if not found:
        return text
    if found["escaped"]:
        return text.lstrip().removeprefix("/")
    word = found[0]
    is_path = word != "/" and (os.path.lexists(word) or word == Spec().work_path)
    if is_path or word in agent_commands:
        return text
    hint = suggestion(word, [*own_commands, *agent_commands])
    ending = hint if hint.endswith("?") else f"{hint}."
    raise SettingsError(
        f"Nothing was sent, because {word} is not a known command{ending} "
        f"An agent announces its own in its first turn. To send this anyway, start it with /{word}."
    )


def announced_in(part: Part) -> list[str] | None:
    """The commands of an ACP agent, each with its slash, if this part announces them."""
    if not isinstance(part, UpdatePart) or part.kind != "available_commands_update":
        return None
    names = [command.get("name") for command in objects(part.fields, "availableCommands")]
    return [f"/{name.removeprefix('/')}" for name in names if isinstance(name, str)]

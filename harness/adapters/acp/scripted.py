"""The `[scripted]` table of a profile: how to aim its agent at a scripted model."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, field_validator

from harness._util.codec import dumps_text
from harness._util.models import Settings
from harness._util.placeholders import fill
from harness.adapters.acp.settings import HomePath
from harness.sandbox.credentials import DUMMY_KEY

_STEPS = ("shell", "read_file", "write_file", "edit_file", "mcp")
_USUAL_HOSTS = ["api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com"]
_USUAL_ENV = {
    "ANTHROPIC_BASE_URL": "{url}",
    "ANTHROPIC_API_KEY": "{key}",
    "OPENAI_BASE_URL": "{url}/v1",
    "OPENAI_API_BASE": "{url}/v1",
    "OPENAI_API_KEY": "{key}",
    "GOOGLE_GEMINI_BASE_URL": "{url}",
    "GEMINI_API_KEY": "{key}",
}


class ToolOverride(Settings):
    """The call that a scripted model makes for one kind of step.

    Attributes:
        name: The tool's name. Here and in `input`, `{command}`, `{path}` and so on stand for the step's arguments.
        namespace: The tool's namespace, for a model API that has them.
        input: The call's input.
    """

    name: str
    namespace: str | None = None
    input: dict[str, Any] | str | None = None


class Scripted(Settings):
    """How to aim an agent at a scripted model. The defaults suit an agent that uses an official client.

    Attributes:
        hosts: The hosts to route to the scripted model.
        env: Variables to add, in which `{url}` stands for the model's URL and `{key}` for a dummy key.
        files: Files to add, by their path under the agent's home, with the same placeholders.
        tools: The call for each kind of step that the model cannot work out by itself.
    """

    hosts: list[str] = Field(default=_USUAL_HOSTS, min_length=1)
    env: dict[str, Any] = _USUAL_ENV
    files: dict[HomePath, Any] = Field(default_factory=dict)
    tools: dict[str, ToolOverride] = Field(default_factory=dict)

    @field_validator("tools")
    @classmethod
    def _known_steps(cls, tools: dict[str, ToolOverride]) -> dict[str, ToolOverride]:
        if unknown := tools.keys() - set(_STEPS):
            raise ValueError(f"unknown key {min(unknown)!r}; the keys are {', '.join(_STEPS)}")
        return tools

    def env_for(self, url: str) -> dict[str, str]:
        """The variables, with their placeholders filled in.

        Args:
            url: The scripted model's URL, as the agent reaches it.
        """
        return as_texts(fill(self.env, {"url": url, "key": DUMMY_KEY}))

    def files_for(self, url: str) -> dict[str, str]:
        """The content of each file, with its placeholders filled in.

        Args:
            url: The scripted model's URL, as the agent reaches it.
        """
        return as_texts(fill(self.files, {"url": url, "key": DUMMY_KEY}))


def as_texts(values: Mapping[str, Any]) -> dict[str, str]:
    """Write each value that is not a string as JSON, which many agents take in a variable or a file."""
    return {name: value if isinstance(value, str) else dumps_text(value) for name, value in values.items()}

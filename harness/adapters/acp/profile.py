"""Profiles: an ACP agent's settings, its credentials and how to aim it at a scripted model, as data."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import tomli_w
from pydantic import Field, PrivateAttr, field_validator
from pydantic.alias_generators import to_snake

from harness._util.codec import dumps_text
from harness._util.models import Settings, validating
from harness._util.placeholders import fill
from harness._util.toml_files import read_toml
from harness.adapters.acp.profile_credentials import Credential, brokering_for
from harness.adapters.acp.settings import HomePath
from harness.errors import SettingsError

if TYPE_CHECKING:
    from harness.adapters.acp.adapter import ACP

VERSION = 1
DUMMY_KEY = "sk-scripted-dummy"
_BUNDLED = Path(__file__).with_name("profiles")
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
_HOST_SETTINGS = ("forward_env", "provider_authentication")


class ToolOverride(Settings):
    """The call to send for a script step. `{command}`, `{path}` and so on stand for the step's arguments."""

    name: str
    namespace: str | None = None
    input: dict[str, Any] | str | None = None


class Scripted(Settings):
    """How to aim the agent at a scripted model. The defaults suit an agent that uses an official client."""

    hosts: list[str] = Field(default=_USUAL_HOSTS, min_length=1)
    env: dict[str, Any] = _USUAL_ENV
    files: dict[HomePath, Any] = Field(default_factory=dict)
    tools: dict[str, ToolOverride] = Field(default_factory=dict)

    @field_validator("tools")
    @classmethod
    def _known_steps(cls, tools: dict[str, ToolOverride]) -> dict[str, ToolOverride]:
        steps = ("shell", "read_file", "write_file", "edit_file", "mcp")
        if unknown := tools.keys() - set(steps):
            raise ValueError(f"unknown key {min(unknown)!r}; the keys are {', '.join(steps)}")
        return tools

    def env_for(self, url: str) -> dict[str, str]:
        return _as_text(fill(self.env, {"url": url, "key": DUMMY_KEY}))

    def files_for(self, url: str) -> dict[str, str]:
        """Paths under the agent's home, with their content."""
        return _as_text(fill(self.files, {"url": url, "key": DUMMY_KEY}))


class Profile(Settings):
    description: str = ""
    tested: bool = True
    agent: dict[str, Any] = Field(repr=False)
    """Arguments of `ACP`."""
    files: dict[HomePath, Any] = Field(default_factory=dict, repr=False)
    credentials: list[Credential] = Field(default_factory=list)
    scripted: Scripted = Scripted()
    _origin: str = PrivateAttr("profile")

    @field_validator("agent")
    @classmethod
    def _snake_case(cls, agent: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(agent.get("env", {}), dict):
            raise ValueError("env must be a table")
        return {to_snake(key): value for key, value in agent.items()}

    @staticmethod
    def names() -> list[str]:
        """The profiles that ship with the harness."""
        return sorted(path.stem for path in _BUNDLED.glob("*.toml"))

    @classmethod
    def load(cls, source: str | PathLike[str]) -> Self:
        """Read a bundled profile by name, or a file by path. Every setting is checked now."""
        names = cls.names()
        path = _BUNDLED / f"{source}.toml" if source in names else Path(source)
        if not path.is_file() and re.fullmatch(r"[\w-]*", str(source)):
            hint = "".join(f" Did you mean {name!r}?" for name in get_close_matches(str(source), names, n=1))
            raise SettingsError(
                f"There is no profile {source!r}.{hint} Give a file's path or one of: {', '.join(names)}."
            )
        with validating(str(source)):
            profile = cls.model_validate(read_toml(path, "profile", VERSION))
        profile._origin = str(source)
        profile.adapter()
        return profile

    def to_toml(self) -> str:
        data = self.model_dump(by_alias=False, exclude_defaults=True)
        return tomli_w.dumps({"version": VERSION, **data}, multiline_strings=True)

    @property
    def env(self) -> dict[str, str]:
        return _as_text(self.agent.get("env", {}))

    @property
    def home_files(self) -> dict[str, str]:
        return _as_text(self.files)

    def aimed_at(self, url: str) -> Self:
        """The same agent with dummy keys, calling `url`. It takes nothing from the host's environment."""
        agent = {key: value for key, value in self.agent.items() if key not in _HOST_SETTINGS}
        agent |= {"auth": {}, "env": self.env | self.scripted.env_for(url)}
        files = self.files | self.scripted.files_for(url)
        return self.model_copy(update={"agent": agent, "files": files, "credentials": []})

    def adapter(self, **overrides: Any) -> "ACP":
        """The `ACP` adapter. An override replaces the profile's setting, but `env` adds to it."""
        from harness.adapters.acp.adapter import ACP  # which imports this module

        settings = dict(self.agent)
        if self.credentials:
            settings["credential_env"] = list(dict.fromkeys(item.variable for item in self.credentials))
            settings["credential_brokering"] = brokering_for(self.credentials)
        if files := [{"path": path, "content": content} for path, content in self.home_files.items()]:
            settings["authentication_files"] = lambda **_: files
        if isinstance(modes := settings.get("permission_mode_mapping"), dict):
            # TOML has no null, so `false` marks a mode that the agent lacks.
            settings["permission_mode_mapping"] = {mode: target or None for mode, target in modes.items()}
        env = self.env | _as_text(overrides.pop("env", {}))
        if isinstance(settings.get("forward_env"), list):
            settings["forward_env"] = [name for name in settings["forward_env"] if name not in env]
        try:
            return ACP(**settings | {"env": env} | overrides)
        except SettingsError as error:
            raise SettingsError(f"{self._origin}: {error}") from None


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    """Many agents take JSON in a variable or file, so a value that is not a string is written as JSON."""
    return {name: value if isinstance(value, str) else dumps_text(value) for name, value in values.items()}

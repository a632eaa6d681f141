"""Reading a profile's TOML file, and turning it into the keywords of `ACP`."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import Field, PrivateAttr, field_validator
from pydantic.alias_generators import to_camel, to_snake

from harness._util.models import Settings, validating
from harness._util.toml_files import read_toml
from harness.adapters.acp.locks import PROFILES
from harness.adapters.acp.profile_credentials import Credential, brokering_for
from harness.adapters.acp.scripted import Scripted, as_texts
from harness.adapters.acp.settings import HomePath, parse_settings
from harness.errors import SettingsError

VERSION = 1

T = TypeVar("T")


class ProfileFile(Settings):
    """What a profile's file says. This is the part of `Profile` that `ACP.from_profile` needs."""

    description: str = ""
    tested: bool = True
    agent: dict[str, Any] = Field(repr=False)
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
        """The names of the bundled profiles, in order."""
        return sorted(path.stem for path in PROFILES.glob("*.toml"))

    @classmethod
    def load(cls, source: str | PathLike[str]) -> Self:
        """Read a profile, and check all its settings.

        Args:
            source: The name of a bundled profile, or the path of a TOML file.

        Raises:
            SettingsError: There is no such profile, or it is faulty.
            LimitError: The file is too large, or nested too deeply.
        """
        with validating(str(source)):
            profile = cls.model_validate(read_toml(cls._path_of(source), "profile", VERSION))
        profile._origin = str(source)
        profile.build(parse_settings, {})
        return profile

    @property
    def env(self) -> dict[str, str]:
        """The agent's own variables, with each table written as JSON."""
        return as_texts(self.agent.get("env", {}))

    @property
    def home_files(self) -> dict[str, str]:
        """The content of each file under the agent's home, with each table written as JSON."""
        return as_texts(self.files)

    def build(self, make: Callable[..., T], overrides: Mapping[str, Any]) -> T:
        """Call a function with the keywords of `ACP` that this profile stands for.

        Args:
            make: `ACP`, or another function that takes its keywords.
            overrides: Keywords that replace the profile's, except `env`, which adds to it.

        Raises:
            SettingsError: `make` refused the keywords. The message starts with the profile's name or path.
        """
        env = self.env | as_texts(overrides.get("env", {}))
        # An override may be spelled in camelCase.
        own = {name: value for name, value in self._keywords(env).items() if to_camel(name) not in overrides}
        try:
            return make(**{**own, **overrides, "env": env})
        except SettingsError as error:
            raise SettingsError(f"{self._origin}: {error}") from None

    @classmethod
    def _path_of(cls, source: str | PathLike[str]) -> Path:
        names = cls.names()
        if source in names:
            return PROFILES / f"{source}.toml"
        if Path(source).is_file() or not re.fullmatch(r"[\w-]*", str(source)):
            return Path(source)
        hint = "".join(f" Did you mean {name!r}?" for name in get_close_matches(str(source), names, n=1))
        raise SettingsError(f"There is no profile {source!r}.{hint} Give a file's path or one of: {', '.join(names)}.")

    def _model_urls(self) -> list[dict[str, Any]]:
        """Each place from which a credential takes its URL."""
        keys: dict[str, list[str]] = {}
        for credential in self.credentials:
            if credential.url_from:
                keys.setdefault(credential.url_from, []).append(credential.variable)
        return [{"variable": place, "key_variables": names} for place, names in keys.items()]

    def _keywords(self, env: Mapping[str, str]) -> dict[str, Any]:
        """A variable that `env` sets is not copied from the host as well."""
        keywords = dict(self.agent)
        if self.credentials:
            keywords["credential_env"] = list(dict.fromkeys(item.variable for item in self.credentials))
            keywords["credential_brokering"] = brokering_for(self.credentials)
            keywords.setdefault("model_urls", self._model_urls())
        if self.files:
            files = [{"path": path, "content": content} for path, content in self.home_files.items()]
            keywords["authentication_files"] = lambda **_: files
        modes = keywords.get("permission_mode_mapping")
        if isinstance(modes, dict):
            # TOML has no null, so `false` marks a mode that the agent lacks.
            keywords["permission_mode_mapping"] = {mode: target or None for mode, target in modes.items()}
        if isinstance(keywords.get("forward_env"), list):
            keywords["forward_env"] = [name for name in keywords["forward_env"] if name not in env]
        return keywords

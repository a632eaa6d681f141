"""Profiles: an ACP agent's settings, its credentials and how to aim it at a scripted model, as data."""

from typing import Self, Unpack

import tomli_w

from harness.adapters.acp.adapter import ACP
from harness.adapters.acp.keywords import AcpOverrides
from harness.adapters.acp.profile_file import VERSION, ProfileFile
from harness.adapters.acp.scripted import Scripted, ToolOverride
from harness.sandbox.credentials import DUMMY_KEY

__all__ = ["DUMMY_KEY", "Profile", "Scripted", "ToolOverride"]

_READ_FROM_THE_HOST = ("forward_env", "provider_authentication", "model_urls")


class Profile(ProfileFile):
    """An ACP agent as a TOML file describes it. Get one with `Profile.load`.

    Attributes:
        description: What the agent is, in a few words.
        tested: False if nobody has run the profile.
        agent: The keywords of `ACP`. In `permission_mode_mapping`, False stands for a mode that the agent lacks.
        files: What to write before the agent starts, by path under its home.
        credentials: The keys that stay on the host, and the requests that get them.
        scripted: How to aim the agent at a scripted model.
    """

    def adapter(self, **overrides: Unpack[AcpOverrides]) -> ACP:
        """Make the adapter for this agent.

        Args:
            **overrides: Keywords of `ACP`. Each replaces the profile's setting, except `env`, which adds to it.

        Raises:
            SettingsError: The profile or an override is faulty.
        """
        return self.build(ACP, overrides)

    def aimed_at(self, url: str) -> Self:
        """The same agent with dummy keys, aimed at a scripted model. It takes nothing from the host's environment.

        Args:
            url: The scripted model's URL, as the agent reaches it.
        """
        agent = {key: value for key, value in self.agent.items() if key not in _READ_FROM_THE_HOST}
        agent |= {"auth": {}, "env": self.env | self.scripted.env_for(url)}
        files = self.files | self.scripted.files_for(url)
        return self.model_copy(update={"agent": agent, "files": files, "credentials": []})

    def to_toml(self) -> str:
        """The text of a file that `load` reads back as this profile. Values that are the default are left out."""
        data = self.model_dump(by_alias=False, exclude_defaults=True)
        return tomli_w.dumps({"version": VERSION, **data}, multiline_strings=True)

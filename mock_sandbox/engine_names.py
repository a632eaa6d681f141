"""The names of the sandbox engines. It imports nothing heavy, so that the command line can list them in its help."""

from typing import Literal, get_args

EngineName = Literal["auto", "docker", "bubblewrap", "process"]
ENGINE_NAMES: tuple[EngineName, ...] = get_args(EngineName)

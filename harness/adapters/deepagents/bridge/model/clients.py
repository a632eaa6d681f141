"""Loads the client of an API when it is first needed. Each takes most of a second to import."""

from collections.abc import Callable
from importlib import import_module
from typing import Protocol, cast

import httpx2

from harness.adapters.deepagents.bridge.frames import DeepAgentsStart
from harness.adapters.deepagents.bridge.model.access import ModelAccess, ModelApi, client_module
from harness.adapters.deepagents.bridge.model.chat_model import StreamedModel
from harness.adapters.deepagents.bridge.model.listener import ReplyListener


class ClientModule(Protocol):
    """What the `chat_model` module of each API has."""

    def new_http_client(self) -> httpx2.AsyncClient:
        """A connection pool with the timeouts that the API needs. Models that are built in turn can share it."""

    def build_model(
        self,
        name: str,
        start: DeepAgentsStart,
        access: ModelAccess,
        http: httpx2.AsyncClient,
        get_listener: Callable[[], ReplyListener],
    ) -> StreamedModel:
        """The model `name`, with the settings of `start`. Raises `TurnError` if `access` has nothing for the API."""


def load_client(api: ModelApi) -> ClientModule:
    """Import an API's client, if that has not been done."""
    return cast(ClientModule, import_module(client_module(api)))

"""Chooses the protocol version, and hands each message to the agent that speaks it."""

import asyncio
from collections.abc import Sequence
from typing import Any

from conformance.acp.reference.agent import ReferenceAgent
from conformance.acp.reference.agent_v2 import Version2Agent
from conformance.acp.reference.faults import has_fault, use_faults_of, write
from harness._util.json_values import JsonObject
from harness.protocol.jsonrpc import INVALID_PARAMS, Peer, RpcError

_AGENTS = {1: ReferenceAgent, 2: Version2Agent}


class ReferenceConnection:
    """One client's connection. It speaks the lowest of `versions` until `initialize` settles on one."""

    def __init__(self, versions: Sequence[int]) -> None:
        self._peer = Peer(write, on_request=self._handle_request, on_notification=self._handle_notification)
        self._versions = versions
        self._agent = self._agent_for(min(versions))
        if has_fault("initialize.version"):  # the fault of an agent that knows of nothing but v1
            self._versions = [1]

    async def serve(self, reader: asyncio.StreamReader) -> None:
        """Serve the client until its input ends."""
        await self._peer.read(reader)
        self._peer.close()

    def _handle_request(self, method: str, params: JsonObject) -> Any:
        if method == "initialize":
            self._agent = self._agent_for(self._negotiate((params or {}).get("protocolVersion")))
        return self._agent.handle_request(method, params or {})

    def _handle_notification(self, method: str, params: JsonObject) -> None:
        # A request's handler starts as a task, which a cancel that came right behind it must not overtake.
        asyncio.get_running_loop().call_soon(self._agent.handle_notification, method, params)

    def _negotiate(self, asked: object) -> int:
        if not isinstance(asked, int):
            raise RpcError(INVALID_PARAMS, "protocolVersion must be an integer")
        if possible := [version for version in self._versions if version <= asked]:
            return max(possible)
        if max(self._versions) == 1 or has_fault("v2.initialize.unsupported"):  # v1 has no error for this
            return max(self._versions)
        raise RpcError(-32022, "Unsupported protocol version", {"requested": asked, "supported": self._versions})

    def _agent_for(self, version: int) -> ReferenceAgent:
        use_faults_of(version)
        return _AGENTS[version](self._peer)

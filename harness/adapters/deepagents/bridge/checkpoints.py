"""LangGraph's SQLite checkpointer, called on the event loop and kept in proportion to the conversation."""

import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import ERROR
from langgraph.checkpoint.sqlite import SqliteSaver
from typing_extensions import override

from harness.adapters.deepagents.bridge._compat import delete_checkpoints_before

_WORTH_CACHING_BYTES = 16_384


class _SnapshotCachingSerializer(JsonPlusSerializer):
    """Each turn rebuilds its messages from the last checkpoint that holds them all. This decodes that only once."""

    _encoded: tuple[str, bytes] | None = None
    _decoded: Any = None

    @override
    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data == self._encoded:
            return self._decoded
        value = super().loads_typed(data)
        is_checkpoint = isinstance(value, dict) and "channel_values" in value
        if is_checkpoint and len(data[1]) >= _WORTH_CACHING_BYTES:
            self._encoded = data
            self._decoded = value
        return value


class InlineSqliteSaver(SqliteSaver):
    """Saves on the event loop: a write takes less time than the hops to a thread that `AsyncSqliteSaver` would add."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        # MessagePack has no integers past 64 bits, and a call's arguments may.
        super().__init__(connection, serde=JsonPlusSerializer(pickle_fallback=True))
        self._history = SqliteSaver(connection, serde=_SnapshotCachingSerializer(pickle_fallback=True))

    @override
    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    @override
    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self._history.get_delta_channel_history(config=config, channels=channels)

    @override
    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        # A failed step is run again whether or not its error is kept, and a model's error may quote the key.
        kept = [(channel, value) for channel, value in writes if channel != ERROR]
        self.put_writes(config, kept, task_id, task_path)

    @override
    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        saved = self.put(config, checkpoint, metadata, new_versions)
        # Most checkpoints hold only the change in the messages. One that holds them all needs no earlier one.
        is_of_main_agent = not config["configurable"]["checkpoint_ns"]
        if is_of_main_agent and "messages" in checkpoint["channel_values"]:
            delete_checkpoints_before(self, checkpoint["id"])
        return saved

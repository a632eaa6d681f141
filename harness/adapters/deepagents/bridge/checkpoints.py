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
from langgraph.checkpoint.sqlite import SqliteSaver

_SNAPSHOT_BYTES = 16_384


class _RememberingSerializer(JsonPlusSerializer):
    """Each turn rebuilds its messages from the last snapshot of them, which need be decoded only once."""

    _last: tuple[tuple[str, bytes], Any] | None = None

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if len(data[1]) < _SNAPSHOT_BYTES or b"channel_versions" not in data[1]:
            return super().loads_typed(data)
        if not self._last or self._last[0] != data:
            self._last = data, super().loads_typed(data)
        return self._last[1]


class Checkpoints(SqliteSaver):
    """A write takes less time than the hops to a thread that `AsyncSqliteSaver` would add to it."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        # MessagePack has no integers past 64 bits, and a call's arguments may.
        super().__init__(connection, serde=JsonPlusSerializer(pickle_fallback=True))
        self._history = SqliteSaver(connection, serde=_RememberingSerializer(pickle_fallback=True))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self._history.get_delta_channel_history(config=config, channels=channels)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        # A failed step is run again whether or not its error is kept, and a model's error may quote the key.
        self.put_writes(config, [write for write in writes if write[0] != "__error__"], task_id, task_path)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        saved = self.put(config, checkpoint, metadata, new_versions)
        # Most checkpoints hold only the change in the messages. One that holds them all needs no earlier one.
        if "messages" in checkpoint["channel_values"] and not config["configurable"]["checkpoint_ns"]:
            with self.cursor() as cursor:
                cursor.execute("DELETE FROM checkpoints WHERE checkpoint_id < ?", [checkpoint["id"]])
                cursor.execute("DELETE FROM writes WHERE checkpoint_id < ?", [checkpoint["id"]])
        return saved

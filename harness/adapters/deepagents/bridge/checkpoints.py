"""LangGraph's SQLite checkpointer, called on the event loop and kept in proportion to the conversation."""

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
from langgraph.checkpoint.sqlite import SqliteSaver


class Checkpoints(SqliteSaver):
    """A write takes less time than the hops to a thread that `AsyncSqliteSaver` would add to it."""

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self.get_delta_channel_history(config=config, channels=channels)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self.put_writes(config, writes, task_id, task_path)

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

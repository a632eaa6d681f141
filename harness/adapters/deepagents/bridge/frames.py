"""The `start` command of Deep Agents, which the host builds and the bridge reads."""

from typing import NotRequired, TypedDict

from harness._util.json_values import JsonObject
from harness.protocol.frames import SharedStart


class SubagentSpec(TypedDict):
    """A `SubagentDict` as it travels."""

    name: str
    description: str
    systemPrompt: str
    tools: NotRequired[list[str]]
    model: NotRequired[str]


class DeepAgentsStart(SharedStart):
    """Starts a turn. Upstream's host sends only `prompt` and the settings that its own adapter has."""

    prompt: str
    texts: NotRequired[list[str]]
    """The parts that `prompt` was joined from, if there are attachments to place among them."""
    attachmentsLost: NotRequired[bool]
    """In a rerun: the prompt had attachments, so only the checkpoint has all of it."""
    turnId: NotRequired[str]
    """The id that the prompt has in the checkpoint."""
    rerun: NotRequired[bool]
    """Whether to go on from the last saved step of the turn `turnId`, if there is one."""
    instructions: NotRequired[str]
    headers: NotRequired[dict[str, str]]
    """Added to each request to the model."""
    thinking: NotRequired[JsonObject]
    """Passed to the model's API as it is."""
    effort: NotRequired[str]
    maxTokens: NotRequired[int]
    temperature: NotRequired[float]
    contextWindow: NotRequired[int]
    recursionLimit: NotRequired[int]
    mcpServers: NotRequired[dict[str, JsonObject]]
    """The user's definitions by name, with placeholders for their secrets."""
    skillsPaths: NotRequired[list[str]]
    """The folders that hold skills. Of two skills with one name, the later wins."""
    skillsChanged: NotRequired[bool]
    subagents: NotRequired[list[SubagentSpec]]
    memory: NotRequired[list[str]]
    """The files to read into the system prompt, if not the work directory's AGENTS.md."""

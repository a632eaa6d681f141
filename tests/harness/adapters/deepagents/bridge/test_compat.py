"""What `_compat.py` relies on. If one of these fails, look again for a public way before you update it."""

import inspect
import sqlite3
from contextlib import closing

import pytest
from deepagents.backends import utils
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage
from langchain_openai.chat_models.base import BaseChatOpenAI
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.sqlite import SqliteSaver

from harness.adapters.deepagents.bridge import _compat
from harness.adapters.deepagents.bridge.tools.backend import MEDIA_SUFFIXES
from tests.support.needs import ROOT

READ_AT = {
    "anthropic==2.25.0",
    "deepagents==0.7.32",
    "langchain-anthropic==1.9.3",
    "langchain-core==1.9.8",
    "langchain-openai==1.8.11",
    "langgraph-checkpoint==4.4.2",
    "langgraph-checkpoint-sqlite==3.2.0",
}


class EchoModel(_compat.ChatModelBase):
    async def generate_reply(self, messages, **options):
        return AIMessage("", response_metadata={"body": self.request_body(messages, **options)})


class AnthropicEcho(EchoModel, ChatAnthropic):
    pass


class OpenAIEcho(EchoModel, BaseChatOpenAI):
    pass


@pytest.fixture
def saver():
    with closing(sqlite3.connect(":memory:")) as connection:
        yield SqliteSaver(connection)


def test_no_pin_has_moved_since_the_private_names_were_read():
    locked = (ROOT / "harness/adapters/deepagents/requirements.txt").read_text().splitlines()
    assert READ_AT - set(locked) == set()


@pytest.mark.parametrize("base", [ChatAnthropic, BaseChatOpenAI])
def test_the_overridden_method_has_its_parameters(base):
    ours, theirs = (inspect.signature(cls._agenerate).parameters for cls in (_compat.ChatModelBase, base))
    assert list(ours) == list(theirs)


async def test_a_call_reaches_our_method_which_can_build_the_request():
    model = AnthropicEcho(model="claude-sonnet-4-6", api_key="dummy", base_url="http://127.0.0.1:1", max_tokens=9)
    tool = {"name": "add", "description": "Adds.", "input_schema": {"type": "object"}}
    reply = await model.bind_tools([tool]).ainvoke([HumanMessage("Hi.")], stop=["."])
    assert reply.response_metadata["body"] == {
        "model": "claude-sonnet-4-6",
        "max_tokens": 9,
        "messages": [{"role": "user", "content": "Hi."}],
        "stop_sequences": ["."],
        "tools": [tool],
    }


async def test_a_call_to_an_openai_model_reaches_it_too():
    model = OpenAIEcho(model="qwen3", api_key="dummy", base_url="http://127.0.0.1:1", max_tokens=9)
    reply = await model.ainvoke([HumanMessage("Hi.")])
    messages = [{"role": "user", "content": "Hi."}]
    assert reply.response_metadata["body"] == {"model": "qwen3", "max_tokens": 9, "stream": False, "messages": messages}


def test_the_public_profile_still_omits_a_model_that_refuses_a_forced_call():
    assert _compat.supports_forced_tool_choice("claude-sonnet-4-6") is True
    assert _compat.supports_forced_tool_choice("claude-opus-5-5") is False
    assert "tool_choice" not in ChatAnthropic(model="claude-opus-5-5").profile


def test_the_saver_still_cannot_prune(saver):
    with pytest.raises(NotImplementedError):
        saver.prune(["thread"])


def test_earlier_checkpoints_are_deleted_from_every_table(saver):
    config = {"configurable": {"thread_id": "thread", "checkpoint_ns": ""}}
    for _ in range(3):
        config = saver.put(config, empty_checkpoint(), {}, {})
        saver.put_writes(config, [("messages", "Hi.")], "task")
    latest = config["configurable"]["checkpoint_id"]
    _compat.delete_checkpoints_before(saver, latest)
    tables = [name for (name,) in saver.conn.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    left = {table: saver.conn.execute(f"SELECT checkpoint_id FROM {table}").fetchall() for table in tables}
    assert left == {"checkpoints": [(latest,)], "writes": [(latest,)]}


def test_our_list_of_media_files_is_the_private_one_of_deep_agents():
    assert set(utils._EXTENSION_TO_FILE_TYPE) == MEDIA_SUFFIXES

import asyncio

import pytest

from harness import SessionStateError, SqliteChatStore
from harness.chat.records import ChatRecord, ChatRecords


async def test_of_workers_that_race_one_adds_a_chat_and_none_loses_a_change(tmp_path):
    workers = [ChatRecords(SqliteChatStore(tmp_path / "chats.db")) for _ in range(4)]
    added = await asyncio.gather(*(worker.add("a", ChatRecord(session_id="s", state="")) for worker in workers))
    assert sorted(added) == [False, False, False, True]

    def append(record):
        return record.model_copy(update={"state": record.state + "x"})

    await asyncio.gather(*(worker.change("a", "s", append) for worker in workers))
    await workers[0].change("a", "an earlier session", lambda record: None)
    assert (await workers[0].find("a")).state == "xxxx"


@pytest.mark.parametrize("text", ["{", '{"version": 2, "sessionId": "s", "state": ""}'])
async def test_a_damaged_or_newer_record_is_refused(tmp_path, text):
    store = SqliteChatStore(tmp_path / "chats.db")
    await store.swap("a", None, text)
    with pytest.raises(SessionStateError, match="stored chat 'a'"):
        await ChatRecords(store).find("a")

from harness.adapters.acp.bridge.history import TURN_CHARACTERS, History


def test_the_record_of_a_long_turn_stops_growing_and_the_next_turn_is_whole(tmp_path):
    history = History(tmp_path / "history.ndjson")
    for pieces in (["x" * 1000] * 2000, ["é", "\ud83d"]):
        history.begin_turn("Go.")
        for text in pieces:
            history.note({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})
        history.end_turn()
    assert [text for _, text in history.read()] == ["Go.", "x" * TURN_CHARACTERS, "Go.", "é\ud83d"]

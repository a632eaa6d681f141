from conformance.acp.reference.session import StoredSession


def test_the_model_is_shown_no_empty_text_or_message():
    session = StoredSession("id", "/", "")
    session.add_message("user", [{"type": "text", "text": ""}, {"type": "text", "text": "Hi"}])
    session.add_message("assistant", [])
    assert session.messages == [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]

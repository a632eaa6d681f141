"""Taking secrets and paths out of records."""

from conformance.bridge.record.masking import mask, relocate
from harness._util.redaction import Secrets


def test_a_path_that_is_streamed_in_pieces_is_replaced_across_them():
    records = [("frame", {"delta": piece}) for piece in ("See /home/ada/pro", "j", "ect/a and /home/ada/projects")]
    relocate(records, {"/home/ada/project": "/workspace"})
    assert [record["delta"] for _, record in records] == ["See /workspace", "", "/a and /home/ada/projects"]


def test_secrets_are_found_by_name_and_by_form_and_nothing_else_is_touched():
    servers = [
        {"env": [{"name": "API_KEY", "value": "from-a-list"}], "headers": {"Authorization": "Bearer from-a-header"}}
    ]
    records = [
        ("a", {"servers": servers, "KEY_FILE": "/etc/key.pem"}),
        ("b", {"said": "sk-ant-0123456789abcdefgh"}),
        ("b", {"said": "next"}),
    ]
    mask(records, Secrets(records[0][1]))
    assert (servers[0]["env"][0]["value"], servers[0]["headers"]["Authorization"]) == ("*" * 11, "Bearer " + "*" * 13)
    assert [records[0][1]["KEY_FILE"], records[1][1]["said"], records[2][1]["said"]] == [
        "/etc/key.pem",
        "*" * 25,
        "next",
    ]


def test_a_short_password_is_masked_without_harm_to_the_protocols_words():
    records = [("a", {"role": "user", "delta": piece}) for piece in ("users: us", "er, hun", "ter2 4096")]
    mask(records, Secrets({"DB_PASSWD": "user", "DB_PASS": "hunter2", "MAX_TOKENS": "4096"}))
    assert [record for _, record in records] == [
        {"role": "user", "delta": piece} for piece in ("users: **", "**, ***", "**** 4096")
    ]

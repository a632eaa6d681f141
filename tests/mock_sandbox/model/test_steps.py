import pytest

from harness.errors import SettingsError
from mock_sandbox import ScriptedModel, call_tool, fail, hold, reply, say, shell, write_file


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: say(["a", "b"]), "say takes strings, not list"),
        (lambda: shell(["ls", "-l"]), "shell takes strings, not list"),
        (lambda: write_file("a", b"x"), "write_file takes strings, not bytes"),
        (lambda: call_tool(len), "the tool's name"),
        (lambda: fail("overloaded"), "an HTTP status, and then a message"),
        (lambda: reply([say("a")]), "reply takes parts"),
        (lambda: ScriptedModel([hold]), r"must be called: hold\(...\)"),
    ],
)
def test_a_mistaken_step_is_refused_where_it_is_written(make, message):
    with pytest.raises(SettingsError, match=message):
        make()


def test_arguments_may_be_named():
    assert write_file(path="a", content="x", mode=1) == write_file("a", "x", mode=1)

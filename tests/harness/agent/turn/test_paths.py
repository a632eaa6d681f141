"""Which paths are shown relative to the work directory."""

import pytest

from harness.agent.turn.paths import shorten_arguments


@pytest.mark.parametrize(("path", "shown"), [("/w/d/a b/é", "a b/é"), ("/w/d", "."), ("/w/d/.env", ".env")])
def test_a_path_argument_is_shortened_and_no_other(path, shown):
    others = {"content": path, "command": path, "pattern": path, "edits": [{"path": path}]}
    assert shorten_arguments({"file_path": path, **others}, "/w/d") == {"file_path": shown, **others}


@pytest.mark.parametrize(
    "rest", ["/~x", "/-rf", "//etc", "/../x", "/a/../../x", "/$HOME", "/@a", "/file:a", "/ a", "2/a"]
)
def test_a_path_that_could_come_to_mean_another_stays_whole(rest):
    assert shorten_arguments({"path": f"/w/d{rest}"}, "/w/d") == {"path": f"/w/d{rest}"}


@pytest.mark.parametrize("base", ["cwd", "workdir", "workingDirectory", "root"])
def test_a_path_beside_another_starting_point_stays_whole(base):
    assert shorten_arguments({"path": "/w/d/a", base: "/tmp"}, "/w/d") == {"path": "/w/d/a", base: "/tmp"}

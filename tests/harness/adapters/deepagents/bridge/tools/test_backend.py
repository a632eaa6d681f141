"""The file backend on real files, with no bridge around it."""

import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.adapters.deepagents.bridge.tools import changes, editing
from harness.adapters.deepagents.bridge.tools.backend import build_backend
from harness.bridge.reaper import Reaper


@pytest.fixture
def root(tmp_path):
    return tmp_path.resolve()


@pytest.fixture
def backend(root):
    return build_backend(str(root), str(root / "artifacts"), Reaper())


def make(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return str(root / name)


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\n1%\r2%\r\n", "b", "c", b"a\r\nc\r\n1%\r2%\r\n"),
        (b"a\r\nb\r\nc", "a\nb", "a\nx\ny\nb", b"a\r\nx\r\ny\r\nb\r\nc"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "a\nc\nD\n", b"a\r\nc\r\nD\n"),
        (b"a\r\nb\n", "b", "b\nc", b"a\r\nb\nc\n"),
        (b"a\r\nb\r\n", "a\r\nb\r\n", "a\nb\n", b"a\nb\n"),
        (b"a\r\nb\r\n", "a", "a\r\nx", b"a\r\nx\r\nb\r\n"),
        (b"a\rb\rc\r", "a\nb", "a\nx\nb", b"a\rx\rb\rc\r"),
        (b"1%\r2%\r\nend\r\n", "1%\r2%\nend", "3%\r4%\nend", b"3%\r4%\r\nend\r\n"),
        (b"\xef\xbb\xbfa\n", "a", "é", b"\xef\xbb\xbf\xc3\xa9\n"),
        (b"caf\xe9 a\x00\xff\x0c", " a", " b", b"caf\xe9 b\x00\xff\x0c"),
        ("\ufeffa\r\nb".encode("utf-16-le"), "a\nb", "x\ny", "\ufeffx\r\ny".encode("utf-16-le")),
    ],
)
def test_an_edit_changes_no_other_byte(backend, root, before, old, new, after):
    result = backend.edit(make(root, {"f": before}), old, new)
    assert (result.error, result.occurrences, (root / "f").read_bytes()) == (None, 1, after)


@settings(max_examples=200, deadline=None)
@given(
    st.lists(st.sampled_from([b"a", b"b", b"\n", b"\r\n", b"\rb", b"\xff"])), st.text("ab\n", min_size=1, max_size=4)
)
def test_replacing_a_string_by_itself_changes_nothing(pieces, text):
    data = b"".join([text.encode(), b"\r\n", *pieces])
    assert editing.replace(data, text, text, everywhere=True)[0] == data


def test_a_string_that_differs_only_in_its_line_ends_counts_twice(backend, root):
    path = make(root, {"f": b"a\r\nb a\nb"})
    assert "appears 2 times" in backend.edit(path, "a\nb", "x\ny").error
    assert backend.edit(path, "a\nb", "x\ny", replace_all=True).occurrences == 2
    assert (root / "f").read_bytes() == b"x\r\ny x\ny"


@pytest.mark.parametrize("half", ["\ud83d", "\udce9"])
def test_text_that_cannot_be_encoded_leaves_the_file(backend, root, half):
    path = make(root, {"f": b"keep"})
    assert "surrogates not allowed" in backend.edit(path, "keep", half).error
    assert "surrogates not allowed" in backend.write(path, half).error
    assert (root / "f").read_bytes() == b"keep"


def test_a_write_that_runs_out_of_room_leaves_the_file_and_nothing_else(backend, root):
    path = make(root, {"f": b"keep"})
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, hard))
    try:
        results = backend.edit(path, "keep", "x" * 2000), backend.write(path, "x" * 2000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    assert all("File too large" in result.error for result in results)
    assert (os.listdir(root), (root / "f").read_bytes()) == (["f"], b"keep")


def test_the_mode_stays_and_a_read_only_file_is_refused(backend, root):
    path = make(root, {"f": b"one"})
    os.chmod(path, 0o751)
    backend.write(path, "two")
    backend.edit(path, "two", "three")
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o751
    os.chmod(path, 0o444)
    assert "read-only" in backend.write(path, "x").error
    assert "read-only" in backend.edit(path, "three", "x").error
    assert (root / "f").read_bytes() == b"three"


def test_the_other_names_of_a_hard_link_are_not_changed(backend, root):
    os.link(make(root, {"store": b"one"}), root / "f")
    backend.edit(f"{root}/f", "one", "two")
    assert ((root / "f").read_bytes(), (root / "store").read_bytes()) == (b"two", b"one")


def test_a_link_that_appears_after_a_path_was_judged_is_not_followed(backend, root):
    make(root, {"real/f": b"keep"})
    (root / "folder").symlink_to("real")
    (root / "file").symlink_to("real/f")
    for path in (f"{root}/folder/f", f"{root}/file"):
        assert backend.write(path, "x").error
        assert backend.edit(path, "keep", "x").error
    assert backend.delete(f"{root}/folder/f").error
    assert (root / "real/f").read_bytes() == b"keep"


def test_an_edit_does_not_overwrite_what_another_program_wrote_meanwhile(root):
    path = make(root, {"f": b"one"})

    def change(data):
        (root / "f").write_bytes(b"one more")
        return b"two"

    with pytest.raises(OSError, match="changed the file meanwhile"):
        changes.rewrite(path, change, 100)
    assert (os.listdir(root), (root / "f").read_bytes()) == (["f"], b"one more")


def test_edits_from_many_threads_all_arrive(backend, root):
    path = make(root, {"f": b"".join(b"<%d>" % number for number in range(20))})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: backend.edit(path, f"<{number}>", "x"), range(20)))
    assert (root / "f").read_bytes() == b"x" * 20


def test_a_pipe_is_refused_and_holds_up_nothing(backend, root):
    os.mkfifo(path := f"{root}/pipe")
    results = backend.read(path), backend.write(path, "x"), backend.edit(path, "a", "b"), backend.grep("a", path)
    assert all("Not a regular file" in result.error for result in results)
    assert (backend.grep("a", str(root)).matches, backend.glob("*", str(root)).matches) == ([], [])
    assert stat.S_ISFIFO(os.stat(path).st_mode)


def test_read_and_grep_number_lines_alike(backend, root):
    path = make(root, {"f": b"\xef\xbb\xbfa\x0cb\r\n" + b"filler\n" * 100_000 + b"caf\xe9\rx\r\nlast"})
    assert backend.read(path, 0, 1).file_data["content"] == "a\x0cb\n"
    assert backend.grep("caf", path).matches == [{"path": path, "line": 100_002, "text": "caf\ufffd\rx"}]
    result = backend.read(path, 100_001, 5)
    assert result.file_data["content"] == "caf\ufffd\rx\nlast\n"
    assert (result.start_line, result.total_lines, result.next_offset) == (100_002, 100_003, None)
    assert "exceeds file length (100003 lines)" in backend.read(path, 100_003).error


def test_the_start_of_a_huge_file_is_read_and_an_edit_of_it_is_refused(backend, root):
    path = make(root, {"f": b"first\n"})
    os.truncate(path, 2**40)
    result = backend.read(path, 0, 1)
    assert (result.file_data["content"], result.total_lines, result.next_offset) == ("first\n", None, 1)
    assert "larger than 256 MiB" in backend.edit(path, "first", "x").error
    os.unlink(path)


def test_grep_shows_the_match_in_a_very_long_line(backend, root):
    [match] = backend.grep("needle", make(root, {"f": b"x" * 2_000_000 + b"needle"})).matches
    assert match["text"] == "[part of a line of 2000006 characters] " + "x" * 500 + "needle"


TREE = {
    ".gitignore": b"dist\n",
    ".git/config": b"word",
    ".github/ci.yml": b"word",
    "app/[...slug]/[id].tsx": b"word",
    "dist/a.js": b"word",
    "blob": b"\0word",
    "node_modules/p/a.js": b"word rare",
    "env/pyvenv.cfg": b"word",
    "top.yml": b"word",
}


@pytest.mark.parametrize(
    ("text", "folder", "pattern", "expected"),
    [
        ("word", "", None, [".github/ci.yml", "app/[...slug]/[id].tsx", "dist/a.js", "top.yml"]),
        ("word", "", "*.{yml,js}", [".github/ci.yml", "dist/a.js", "top.yml"]),
        ("rare", "", None, ["node_modules/p/a.js"]),
        ("word", "node_modules", None, ["node_modules/p/a.js"]),
        ("word", ".git", None, [".git/config"]),
        ("word", "top.yml", None, ["top.yml"]),
    ],
)
def test_grep_looks_everywhere_but_prefers_the_project(backend, root, text, folder, pattern, expected):
    make(root, TREE)
    (root / "loop").symlink_to(".")
    result = backend.grep(text, str(root / folder), pattern)
    assert sorted(os.path.relpath(match["path"], root) for match in result.matches) == expected
    assert (result.error, result.truncated) == (None, False)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("**/*.yml", [".github/ci.yml", "top.yml"]),
        ("/*.yml", ["top.yml"]),
        ("*/*.yml", [".github/ci.yml"]),
        ("./dist/../*.yml", ["top.yml"]),
        ("{root}/dist/*", ["dist/a.js"]),
        ("app/[...slug]/[id].tsx", ["app/[...slug]/[id].tsx"]),
        ("node_modules/**/*.js", ["node_modules/p/a.js"]),
        (".git/*", [".git/config"]),
        ("missing/*", []),
    ],
)
def test_glob_takes_the_patterns_of_the_shell(backend, root, pattern, expected):
    make(root, TREE)
    matches = backend.glob(pattern.format(root=root), str(root)).matches
    assert [match["path"] for match in matches] == [f"{root}/{name}" for name in expected]


def test_a_search_says_when_it_is_incomplete_or_has_nowhere_to_look(backend, root):
    make(root, {"f": b"a\na\na\n"})
    assert [backend.grep("a", str(root), max_count=count).truncated for count in (2, 3)] == [True, False]
    assert "No such file" in backend.grep("a", f"{root}/missing").error
    assert "No such file" in backend.glob("*", f"{root}/missing").error


def test_ls_lists_every_name(backend, root):
    make(root, {".hidden/f": b""})
    (root / "dangling").symlink_to("nowhere")
    (root / "loop").symlink_to("loop")
    names = [entry["path"] for entry in backend.ls(str(root)).entries]
    assert names == [f"{root}/.hidden/", f"{root}/dangling", f"{root}/loop"]

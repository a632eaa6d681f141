"""Rewrites commits so that they hold only one folder, as `git log -- FOLDER` shows them."""

from collections.abc import Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from io import BytesIO

from harness.errors import GitError
from harness.sandbox.project.scratch import ScratchRepository

# A signature would no longer hold, and a merged tag speaks of the whole repository.
_KEPT_HEADERS = (b"author ", b"committer ", b"encoding ")


def rewrite(scratch: ScratchRepository, parents: Mapping[str, Sequence[str]], prefix: str) -> dict[str, str | None]:
    """The new commit that stands for each of `parents`, or None where the folder has no history yet."""
    if "\n" in prefix:
        raise GitError("the folder's path has a line break")
    commits = list(TopologicalSorter(parents).static_order())
    empty = scratch.write_object("tree", b"")
    trees = dict(zip(commits, _trees(scratch, commits, prefix, empty), strict=True))
    alike: dict[str, str] = {}  # a commit that did not change the folder, and its first parent that has the same
    for commit in commits:
        for parent in parents[commit]:
            if trees[parent] == trees[commit]:
                alike.setdefault(commit, parent)
    changing = [commit for commit in commits if commit not in alike]
    contents = dict(zip(changing, _contents(scratch, changing), strict=True))
    rewritten: dict[str, str | None] = {}
    for commit in commits:
        if commit in alike:
            rewritten[commit] = rewritten[alike[commit]]
        elif not parents[commit] and trees[commit] == empty:
            rewritten[commit] = None
        else:
            new_parents = dict.fromkeys(filter(None, map(rewritten.get, parents[commit])))
            content = _with_tree(contents[commit], trees[commit], list(new_parents))
            rewritten[commit] = scratch.write_object("commit", content)
    return rewritten


def _trees(scratch: ScratchRepository, commits: Sequence[str], prefix: str, empty: str) -> list[str]:
    requests = [f"{commit}:{prefix}" for commit in commits]
    answers = scratch.lines("cat-file", "--buffer", "--batch-check=%(objecttype) %(objectname)", input=requests)
    return [answer.removeprefix("tree ") if answer.startswith("tree ") else empty for answer in answers]


def _contents(scratch: ScratchRepository, commits: Sequence[str]) -> Iterator[bytes]:
    requests = "".join(f"{commit}\n" for commit in commits).encode()
    answers = BytesIO(scratch.run("cat-file", "--buffer", "--batch=%(objectsize)", input=requests))
    while size := answers.readline():
        yield answers.read(int(size) + 1)[:-1]


def _with_tree(commit: bytes, tree: str, parents: Sequence[str]) -> bytes:
    headers, _, message = commit.partition(b"\n\n")
    lines = [f"tree {tree}".encode(), *(f"parent {parent}".encode() for parent in parents)]
    lines += [line for line in headers.split(b"\n") if line.startswith(_KEPT_HEADERS)]
    return b"\n".join([*lines, b"", message])

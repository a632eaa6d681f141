"""Splits each piece of a request into what must be the same in every run, and its variables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from harness._util.codec import dumps
from harness._util.json_values import walk
from mock_sandbox.model.recorded.content import Author, Piece, RequestContent
from mock_sandbox.model.recorded.response import edit
from mock_sandbox.model.recorded.variables import Kind, Variable, VariableFinder, stated_work_dirs


@dataclass(frozen=True)
class Outline:
    """A piece with its variables taken out.

    Attributes:
        value: Its JSON, with a placeholder for each variable and nothing for what is ignored.
        number: The same for equal values, and quicker to compare.
        variables: What the placeholders stand for, in order.
        ignored: What is ignored, in order.
    """

    value: Any
    number: int
    variables: Sequence[Variable]
    ignored: Sequence[Variable]


class Outliner:
    """Makes the outlines of requests.

    Args:
        finder: What finds the variables.
        ignore_fields: Settings to leave out, each a name or a path with dots.
    """

    def __init__(self, finder: VariableFinder, ignore_fields: Iterable[str]) -> None:
        self._finder = finder
        self._ignored_fields = set(ignore_fields)
        self._numbers: dict[bytes, int] = {}
        self._outlines: dict[tuple[str, Piece], Outline] = {}
        self._searched: set[Piece] = set()

    def learn_work_dirs(self, request: RequestContent, work_dir: str | None) -> None:
        """Take note of the work directory that the user has named, and of any that the request names."""
        paths = [work_dir.rstrip("/")] if work_dir else []
        for piece in set(request.pieces()) - self._searched:
            self._searched.add(piece)
            if piece.author is Author.APP:
                texts = [text for text in walk(piece.value) if isinstance(text, str)]
                paths += stated_work_dirs("\n".join(texts))
        if self._finder.add_work_dirs(paths):
            self._outlines.clear()

    def settings(self, request: RequestContent) -> dict[str, Outline]:
        """The outline of each setting that is compared, in the order of their names."""
        names = sorted(request.settings.keys() - self._ignored_fields)
        return {name: self._outline(name, request.settings[name]) for name in names}

    def messages(self, request: RequestContent) -> list[Outline]:
        """The outline of each message."""
        return [self._outline("", message) for message in request.messages]

    def _outline(self, setting: str, piece: Piece) -> Outline:
        outline = self._outlines.get((setting, piece))
        if outline is None:
            found: list[Variable] = []
            value = self._masked(piece.value, setting, found)
            number = self._numbers.setdefault(dumps(value), len(self._numbers))
            variables = [_judged(each, piece.author) for each in found if each.kind is not Kind.IGNORED]
            ignored = [each for each in found if each.kind is Kind.IGNORED]
            outline = self._outlines[setting, piece] = Outline(value, number, variables, ignored)
        return outline

    def _masked(self, value: Any, path: str, found: list[Variable]) -> Any:
        if isinstance(value, dict):
            names = [name for name in sorted(value) if f"{path}.{name}" not in self._ignored_fields]
            return {name: self._masked(value[name], f"{path}.{name}", found) for name in names}
        if isinstance(value, list):
            return [self._masked(item, f"{path}.{index}", found) for index, item in enumerate(value)]
        if isinstance(value, float) and value.is_integer():
            return int(value)  # clients and JSON formatters differ in this
        if not isinstance(value, str):
            return value
        variables = self._finder.find(value)
        found += variables
        return edit(value, lambda _: [(each.start, each.end, _placeholder(each.kind)) for each in variables])


def _placeholder(kind: Kind) -> str:
    return "" if kind is Kind.IGNORED else f"‹{kind.value}›"


def _judged(variable: Variable, author: Author) -> Variable:
    """Only a tool measures a duration or makes an id. A prompt or a reply may repeat one, and no more."""
    if variable.kind in (Kind.DURATION, Kind.ID) and author is not Author.TOOL:
        return variable._replace(certain=False)
    return variable

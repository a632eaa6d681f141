"""Shows paths relative to the work directory. This is for display: host tools get the original input."""

import re
from dataclasses import dataclass
from typing import Any

from harness.agent.records import Record
from harness.agent.values import map_strings
from harness.protocol import codec

# Streamed input is JSON text, in which a line break is spelled `\n` and a quote may be `\"`.
_BEFORE = re.compile(r"""(?:\A|[\s"'`=]|\\[nrt])\Z""")
_END = r"""/|\Z|[\s"'`;&|<>()]|\\["nrt]"""
# The slash goes too only if a name follows it: `rm -rf <work dir>/` must not be shown as `rm -rf `.
_AFTER = rf"(?:(/)(?!{_END})|(?={_END}))"


@dataclass(slots=True)
class StreamedInput(Record):
    """`held` may yet become the work directory. `before` is the text just ahead of it."""

    before: str = ""
    held: str = ""


class PathShortener:
    def __init__(self, work_dir: str) -> None:
        self._work_dir = work_dir

    def shorten(self, value: Any) -> Any:
        return map_strings(value, self._shorten_text)

    def shorten_piece(self, streamed: StreamedInput, piece: str, *, last: bool = False) -> str:
        """The next piece of a streamed input, less what must wait for the piece after it."""
        text = streamed.before + streamed.held + piece
        shown, end = self._scan(text, len(streamed.before), last)
        streamed.before, streamed.held = text[max(end - 2, 0) : end], text[end:]
        return shown

    def _shorten_text(self, text: str) -> str:
        text = codec.mend(text)
        return self._scan(text, 0, True)[0] if self._work_dir in text else text

    def _scan(self, text: str, done: int, last: bool) -> tuple[str, int]:
        pieces = []
        for match in re.compile(re.escape(self._work_dir) + _AFTER).finditer(text, done):
            if not last and self._may_go_on(text, match.start()):
                break
            if _BEFORE.search(text[max(match.start() - 2, 0) : match.start()]):
                pieces += [text[done : match.start()], "" if match[1] else "."]
                done = match.end()
        starts = () if last else range(max(done, len(text) - len(self._work_dir) - 2), len(text))
        end = next((start for start in starts if self._may_go_on(text, start)), len(text))
        return "".join([*pieces, text[done:end]]), end

    def _may_go_on(self, text: str, start: int) -> bool:
        """Whether it takes the next piece to tell how to show the end of `text`."""
        rest = text[start : start + len(self._work_dir) + 3]
        return f"{self._work_dir}\\".startswith(rest) or f"{self._work_dir}/\\".startswith(rest)

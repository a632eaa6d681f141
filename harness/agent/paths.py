"""Shows paths relative to the work directory. This is for display: host tools get the original input."""

import re
from dataclasses import dataclass
from typing import Any

from harness.agent.records import Record
from harness.agent.values import map_strings
from harness.protocol import codec

# Streamed input is JSON text, in which a line break is spelled `\n` and a quote may be `\"`.
_BEFORE = re.compile(r"""(?:\A|[\s"'`=]|\\[nrt])\Z""")
_AFTER = r"""(?:(/)|(?=\Z|[\s"'`;&|<>()]|\\["nrt]))"""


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
            if not (last or match[1]) and match.end() == len(text):
                break
            if _BEFORE.search(text[max(match.start() - 2, 0) : match.start()]):
                pieces += [text[done : match.start()], "" if match[1] else "."]
                done = match.end()
        undecided = self._work_dir + "\\"
        starts = () if last else range(max(done, len(text) - len(undecided)), len(text))
        end = next((start for start in starts if undecided.startswith(text[start:])), len(text))
        return "".join([*pieces, text[done:end]]), end

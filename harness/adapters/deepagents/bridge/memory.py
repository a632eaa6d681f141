"""The files that are read into the system prompt before each turn.

Deep Agents' own middleware reads them once for a whole conversation, and changes the prompt even if there are none.
"""

import codecs
import os
from collections.abc import Sequence
from typing import NamedTuple

from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge.tools.paths import WorkDir
from harness.adapters.deepagents.bridge.tools.reading import encoding_of, open_regular

DEFAULT_FILES = ("AGENTS.md",)
_FILE_BYTES = 100_000
_INTRODUCTION = (
    "These files are your memory: notes and instructions that last from one conversation to the next. Follow them, "
    "unless the user or the instructions above say otherwise. If you are asked to remember something, add it to one."
)


class Memory(NamedTuple):
    """What to add to the system prompt, which may be nothing, and a warning for each file that is not there whole."""

    prompt: str
    warnings: list[JsonObject]


def read_memory(names: Sequence[str], work_dir: WorkDir) -> Memory:
    """Read the files that exist. A faulty one fails no turn, since it may take a turn to mend it."""
    sections = []
    problems = []
    for path in dict.fromkeys(map(work_dir.absolute, names)):
        if not os.path.exists(path):
            continue
        if work_dir.leads_away(path):
            # The bridge reads without asking, so a link in a repository could send the model any file.
            problems.append(f"{path} was left out: it is a link to a file that is not the project's")
            continue
        try:
            text, is_whole = _read_start(path)
        except OSError as error:
            problems.append(f"{path} was left out: {error.strerror}")
            continue
        if not is_whole:
            problems.append(f"{path} was cut off after {_FILE_BYTES:,} bytes")
            text += "\n[The rest of this file was left out, because it is too long.]"
        if text:
            sections.append(f"{path}\n\n{text}")
    warnings = [{"type": "other", "message": codec.mend(f"The memory file {problem}")} for problem in problems]
    if not sections:
        return Memory("", warnings)
    files = "\n\n".join(sections)
    return Memory(codec.mend(f"{_INTRODUCTION}\n\n<agent_memory>\n{files}\n</agent_memory>"), warnings)


def _read_start(path: str) -> tuple[str, bool]:
    """The file's text up to the limit, and whether that is all of it."""
    with open_regular(path) as file:
        data = file.read(_FILE_BYTES)
        is_whole = not file.read(1)
    text = codecs.getincrementaldecoder(encoding_of(data))("replace").decode(data, final=is_whole)
    return text.removeprefix("\ufeff").replace("\r\n", "\n").strip(), is_whole

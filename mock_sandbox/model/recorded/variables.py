"""Finds the text that may differ between two runs of the same program: folders, ids, times and the like.

The patterns are narrow on purpose, since whatever they find can hide a change. Each must take linear time.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from harness.errors import SettingsError


class Kind(StrEnum):
    """What a variable is. Its value is the word for it in a diff."""

    IGNORED = "ignored"
    WORK_DIR = "work dir"
    HOME = "home"
    FOLDER = "folder"
    TIME = "time"
    DURATION = "duration"
    ID = "id"


class Variable(NamedTuple):
    """Some text that may differ between runs.

    Attributes:
        kind: What it is.
        text: The text.
        start: Where it starts.
        certain: False if it only looks like its kind, as a checksum looks like the id of a commit.
    """

    kind: Kind
    text: str
    start: int
    certain: bool = True

    @property
    def end(self) -> int:
        """Where it ends."""
        return self.start + len(self.text)


# The input of a tool is often JSON inside JSON, where a line ends in the letter `n`.
_AFTER_ESCAPE = r"(?<=\\[nrt])"
_START = rf"(?:(?<![A-Za-z0-9])|{_AFTER_ESCAPE})"
_LINE_START = r"(?:^|(?<=\n)|(?<=\\n)|(?<=Output: ))"
_END = r"(?![A-Za-z0-9])"
_PATH_START = rf"(?=/)(?:(?<![\w/.+~-])|{_AFTER_ESCAPE}|(?<=file://))"
_PATH_END = r"(?![\w-]|\.\w)"
_NAME = r"/(?:Application Support|[\w.@+~-]+)"
_STATE = rf"(?:{_NAME}){{1,30}}?"  # the folder in which the `process` engine keeps its sandboxes
_KEY = "[0-9a-f]{12}"
_SANDBOX = rf"(?:{_STATE}/sandboxes/{_KEY}/files/work|/workspace|/vercel/sandbox)"
_SESSION = r"[a-z][a-z0-9-]{0,60}-[A-Za-z0-9]{16}"
_WORK_DIR = re.compile(rf"({_SANDBOX})(?:/({_SESSION}))?")
_PATH = re.compile(rf"{_PATH_START}(?:{_NAME}){{1,60}}")
_BASE64 = re.compile(r"(?:data:[\w/+.-]+;base64,)?[A-Za-z0-9+/=]{1000,}")
_STATED_WORK_DIR = re.compile(rf"(?:[Ww]orking directory(?: is|:) `?|<cwd>|Directories:\*\*\s+- )((?:{_NAME}){{1,60}})")

MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH = f"(?:{'|'.join(MONTHS)})[a-z]{{0,6}}"
_WEEKDAY = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
_CLOCK = r"\d\d:\d\d(?::\d\d(?:[.,]\d{1,9})?)?"
_ZONE = r"(?:Z| ?[+-]\d\d:?\d\d| GMT| UTC)?"
_LISTED_TIME = rf"{_MONTH} [ \d]\d [ \d]\d:?\d\d"
_OWNER = r"[.+@]? {1,9}\d+ \S{1,32} {1,32}\S{1,32} {1,32}"
_BEFORE_DURATION = r"(?:\\t|[\\\"':=\s]){1,6}"
_ANY_DURATION = r"(?:\d+m)?\d+(?:\.\d+)? ?(?:ms|s|seconds?)"
_HEX = "[0-9a-f]"
_UUID = rf"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}|{_HEX}{{12}}4{_HEX}{{3}}[89ab]{_HEX}{{15}}"
_TASK_ID = r"[\\\"':> ]{1,6}((?=[a-z]*\d)[a-z0-9]+|[a-z]{9})(?![\w-])"
# How an agent announces a background task. Only then is it known that the id in `task_id: 41` is not the app's data.
_NEW_TASK = r"(?:agentId|(?:background|backgrounded by user) (?:with |\()ID|running with (?:session|cell) ID)"
_TASK = r"(?:agentId|with ID|[Ss]ession ID|(?:task|bash|shell|cell|session)[_ -](?:id|ID))"


class _Pattern(NamedTuple):
    """Its groups are the variables, or the whole match if it has none. It is tried on a text that has a `hint`."""

    kind: Kind
    regex: re.Pattern[str]
    hints: Sequence[str] = ("",)
    certain: bool = True


def _pattern(kind: Kind, regex: str, *hints: str, certain: bool = True) -> _Pattern:
    return _Pattern(kind, re.compile(regex), hints or ("",), certain)


_IGNORED = [
    # What agents say about the machine and the repository.
    _pattern(Kind.IGNORED, r"(?m)^(?: - )?(?:Platform|My operating system is): (linux|darwin)$", ": linux", ": darwin"),
    _pattern(Kind.IGNORED, r"(?m)^(?: - )?OS Version: ((?:Linux|Darwin) .*)", "OS Version"),
    _pattern(Kind.IGNORED, r"(?m)^(?: - )?Shell: ([\w/]*sh|unknown)$", "Shell: "),
    _pattern(Kind.IGNORED, r"(?:</cwd>\s+<shell>|</current_date>\s+<timezone>)([^<]*)</", "</c"),
    _pattern(
        Kind.IGNORED, r"(?s)This is the git status at the start(.{0,20000}?\nRecent commits:(?:\n[^\n<]+)*)", "git"
    ),
    # Claude Code's description of its shell has this line in some sessions and not in others, with the same settings.
    _pattern(Kind.IGNORED, r"- IMPORTANT: Avoid using this tool to run `.*\n", "- IMPORTANT"),
    # What they add to a command's output.
    _pattern(Kind.IGNORED, rf"Chunk ID: ({_HEX}{{6}}){_END}", "Chunk ID"),
    _pattern(Kind.IGNORED, r"(?:Original token count|Process Group PGID|Background PIDs): (\w+)", ": "),
    # Python's name for an object, as in the report of a failed test.
    _pattern(Kind.IGNORED, rf" at 0x({_HEX}{{8,16}})>", " at 0x"),
    # What `ls -l` shows of the engine and the clock.
    _pattern(Kind.IGNORED, rf"d([rwxsStT-]{{9}}{_OWNER}\d+ {_LISTED_TIME}) \.\.?(?![\w.-])", "drw"),
    _pattern(Kind.IGNORED, rf"d[rwxsStT-]{{9}}({_OWNER}\d+ {_LISTED_TIME})", "drw"),
    _pattern(Kind.IGNORED, rf"[-l]r[rwxsStT-]{{8}}({_OWNER})\d+ ({_LISTED_TIME})", "-r", "lrw"),
    _pattern(Kind.IGNORED, r"total (\d+)(?=(?:\n|\\n)[-dl]r[w-])", "total "),
]
_INSTALLATION = _pattern(
    Kind.FOLDER,
    rf"{_PATH_START}(?:{_SANDBOX}/\.harness-bootstrap|{_STATE}/snapshots/{_KEY}/shared){_PATH_END}",
    "/.harness-bootstrap",
    "/shared",
)
_MAPPED = [
    _pattern(Kind.WORK_DIR, rf"{_PATH_START}{_SANDBOX}(?:/{_SESSION})?{_PATH_END}", "/work", "/vercel"),
    _pattern(
        Kind.HOME,
        rf"{_PATH_START}(?:{_STATE}/sandboxes/{_KEY}/files/home|/home/(?:vercel-)?sandbox){_PATH_END}",
        "/home",
    ),
    _pattern(Kind.FOLDER, rf"{_PATH_START}/tmp(?:/harness-kit-\d+/{_KEY})?{_PATH_END}", "/tmp"),
    # Folders that are named after the work directory.
    _pattern(Kind.FOLDER, r"/(?:\.claude/projects|\.gemini/tmp)/([\w-]+)", "/."),
    _pattern(Kind.FOLDER, r"/(claude-\d+)/(-[\w-]+)", "/claude-"),
    # Where an agent keeps the files of a session.
    _pattern(Kind.FOLDER, r"/\.agent-runs/([\w-]+)", "/.agent-runs/"),
    _pattern(Kind.FOLDER, rf"/(?:\.[a-z]+|claude-\d+)(?:/[\w.-]+){{0,4}}/({_UUID}){_END}", "/.", "/claude-"),
    _pattern(Kind.FOLDER, rf"/conversation_history/(?:session_)?({_UUID}){_END}", "/conversation_history/"),
    _pattern(Kind.FOLDER, r"/(?:command_output|tool-results)/(\w{9,})\.txt", "/command_output/", "/tool-results/"),
    # The names that `mktemp`, Python's `tempfile` and pytest make up.
    _pattern(Kind.FOLDER, rf"/(?:tmp|{_KEY})/(tmp\.[A-Za-z0-9]{{10}}|tmp[a-z0-9_]{{8}})(?!\w)", "/tmp"),
    _pattern(Kind.FOLDER, r"/(pytest-of-[\w.-]+)/(pytest-\d+)", "/pytest-of-"),
    _pattern(Kind.FOLDER, rf"{_START}(?:deepagents|acp-[a-z-]{{1,40}})-[A-Za-z0-9]{{16}}{_END}", "deepagents-", "acp-"),
    _pattern(Kind.TIME, rf"(?<!\d)20\d\d-\d\d-\d\d(?:[T ]{_CLOCK}{_ZONE})?(?!\d)", "20"),
    _pattern(Kind.TIME, rf"{_WEEKDAY}{_MONTH} {{1,2}}\d\d?,? (?:{_CLOCK} (?:[A-Z]{{3,4}} )?)?20\d\d{_ZONE}", " 20"),
    _pattern(Kind.TIME, rf"{_WEEKDAY}\d\d? {_MONTH} 20\d\d(?: {_CLOCK}{_ZONE})?", " 20"),
    _pattern(Kind.ID, rf"{_START}(?:{_UUID}){_END}"),
    _pattern(Kind.ID, rf"commit ({_HEX}{{40}}){_END}", "commit "),
    _pattern(Kind.ID, rf"(?:HEAD is now at |\(root-commit\) )({_HEX}{{7,40}}){_END}", "HEAD", "(root-commit)"),
    _pattern(Kind.ID, rf"\[[\w./-]{{1,80}} ({_HEX}{{7,40}})\] ", "] "),  # git commit
    _pattern(Kind.ID, rf"{_LINE_START}((?=\d*[a-f]){_HEX}{{7,12}}) (?! )", " "),  # git log --oneline
    _pattern(Kind.ID, rf"{_NEW_TASK}{_TASK_ID}", "ID", "agentId"),
    _pattern(Kind.ID, r"/tasks/([a-z0-9]{7,})\.output", "/tasks/"),
    _pattern(Kind.ID, rf"{_TASK}{_TASK_ID}", "ID", "Id", "id", certain=False),
    _pattern(Kind.TIME, rf"{_START}(?<!\.)1\d{{9}}(?:\d{{3}}|\.\d{{1,9}})?{_END}", "1"),
    _pattern(Kind.ID, rf"{_START}(?<!\d\.){_HEX}{{7,40}}{_END}", certain=False),
    _pattern(
        Kind.DURATION,
        rf"{_START}(?:Wall time|[Ee]lapsed(?: time)?|[Tt]ook){_BEFORE_DURATION}({_ANY_DURATION})\b",
    ),
    # After these words, whole seconds are more likely set than measured.
    _pattern(
        Kind.DURATION,
        rf"{_START}(?:[Tt]ime|[Dd]uration|real|user|sys){_BEFORE_DURATION}(?!\d+ ?s)({_ANY_DURATION})\b",
    ),
    _pattern(Kind.DURATION, r"\bin (\d+\.\d+ ?(?:ms|s|seconds)|\d+ ?ms)\b", "in "),
    _pattern(Kind.DURATION, r"(?:duration|elapsed|wall_time)(?:_ms|Ms|_seconds)[\\\"':= ]{1,6}(\d[\d.e-]*)"),
]


class VariableFinder:
    """Finds the variables in a text.

    Args:
        ignore: The user's patterns for more text to ignore.

    Raises:
        SettingsError: One of them is not a regular expression.
    """

    def __init__(self, ignore: Iterable[str | re.Pattern[str]] = ()) -> None:
        self._own = [_Pattern(Kind.IGNORED, _compiled(regex)) for regex in ignore]
        self._work_dirs: set[str] = set()

    def add_work_dirs(self, paths: Iterable[str]) -> bool:
        """Know these as work directories from now on. Returns whether that changes what is found."""
        new = {path for path in paths if path not in self._work_dirs and not _WORK_DIR.fullmatch(path)}
        self._work_dirs |= new
        return bool(new)

    def find(self, text: str) -> list[Variable]:
        """Return the variables, in order. None overlaps another."""
        taken = bytearray(len(text))
        found = []
        for variable in self._candidates(text):
            if taken.find(1, variable.start, variable.end) < 0:
                taken[variable.start : variable.end] = b"\1" * len(variable.text)
                found.append(variable)
        return sorted(found, key=lambda variable: variable.start)

    def _candidates(self, text: str) -> Iterator[Variable]:
        """Where two overlap, the earlier one counts."""
        yield from _matches(self._own, text)
        if _BASE64.fullmatch(text):  # an image is long, and has none of ours
            return
        yield from _matches([*_IGNORED, _INSTALLATION], text)
        yield from self._known_work_dirs(text)
        yield from _matches(_MAPPED, text)

    def _known_work_dirs(self, text: str) -> Iterator[Variable]:
        if not self._work_dirs:
            return
        for match in _PATH.finditer(text):
            path = match[0].rstrip(".")
            while path and path not in self._work_dirs:
                path = path.rpartition("/")[0]
            if path:
                yield Variable(Kind.WORK_DIR, path, match.start())


def stated_work_dirs(text: str) -> list[str]:
    """The folders that a prompt calls the working directory."""
    return [path.rstrip(".") for path in _STATED_WORK_DIR.findall(text)]


def folders_around(work_dir: str) -> dict[Kind, str]:
    """What a model can guess from the work directory of a local sandbox: its name, its parent and the home."""
    match = _WORK_DIR.fullmatch(work_dir)
    if not match or not match[2]:
        return {}
    parent, name = match.groups()
    home = parent.removesuffix("work") + "home" if parent.endswith("/files/work") else "/home/sandbox"
    return {Kind.FOLDER: name, Kind.WORK_DIR: parent, Kind.HOME: home}


def _matches(patterns: Iterable[_Pattern], text: str) -> Iterator[Variable]:
    for kind, regex, hints, certain in patterns:
        if not any(hint in text for hint in hints):
            continue
        for match in regex.finditer(text):
            for group in range(1, regex.groups + 1) or [0]:
                if match[group]:
                    yield Variable(kind, match[group], match.start(group), certain)


def _compiled(regex: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        return re.compile(regex)
    except (re.error, TypeError) as error:
        raise SettingsError(f"{regex!r} cannot be ignored, as it is not a regular expression: {error}") from None

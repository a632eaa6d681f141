"""Transcripts on disk: finding, reading and writing them. A fault is reported with its file and line."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from conformance.bridge.transcript.format import VERSION, Header, Line, Transcript
from conformance.bridge.transcript.shapes import check_shape
from conformance.fixtures import FIXTURES
from harness import limits
from harness._util import codec
from harness._util.models import describe
from harness.errors import HarnessError, SettingsError

BUNDLED = FIXTURES / "transcripts"


class TranscriptError(SettingsError):
    """A transcript cannot be used. The message starts with its file and line."""

    def __init__(self, name: object, line: int, problem: object) -> None:
        super().__init__(f"{name}:{line}: {problem}")


def find_transcripts(path: Path) -> list[Path]:
    """A file itself, or the `.ndjson` files under a folder."""
    found = sorted(path.rglob("*.ndjson")) if path.is_dir() else [path]
    if not found:
        raise SettingsError(f"{path} holds no .ndjson file")
    return found


def read_transcript(path: Path) -> Transcript:
    """Read and check a whole file. Raises `TranscriptError`, or `SettingsError` if the file cannot be read."""
    name = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    try:
        records = list(_records(path, name))
    except OSError as error:
        raise SettingsError(f"Cannot read {name}: {error.strerror}") from None
    if not records:
        raise TranscriptError(name, 1, "the file is empty; a transcript starts with a header line")
    header = _header(name, *records[0])
    lines = [_line(name, header, number, record) for number, record in records[1:]]
    if problem := _cut_short(header, lines):
        raise TranscriptError(name, records[-1][0], f"the transcript is truncated: {problem}")
    return Transcript(name, header, lines)


def dump_transcript(transcript: Transcript) -> bytes:
    """The content of a file that `read_transcript` reads back."""
    records = [transcript.header.to_wire(), *({"dir": line.dir, "msg": line.msg} for line in transcript.lines)]
    return b"".join(codec.dumps(record) + b"\n" for record in records)


def _records(path: Path, name: str) -> Iterator[tuple[int, Any]]:
    # Bytes, since text may hold U+2028 and other characters that would pass for the end of a line.
    with path.open("rb") as file:
        for number, data in enumerate(iter(lambda: file.readline(limits.LINE_BYTES + 1), b""), start=1):
            if len(data) > limits.LINE_BYTES:
                raise TranscriptError(name, number, f"the line is longer than the limit of {limits.LINE_BYTES} bytes")
            try:
                if text := data.decode("utf-8-sig").strip():
                    yield number, codec.loads(text)
            except UnicodeDecodeError:
                raise TranscriptError(name, number, "the line is not UTF-8; save the file as UTF-8") from None
            except (ValueError, HarnessError) as error:
                hint = "" if data.endswith(b"\n") else "; the file seems to be truncated"
                cause = getattr(error, "msg", error)
                raise TranscriptError(name, number, f"the line is not valid JSON ({cause}){hint}") from None


def _header(name: str, number: int, record: Any) -> Header:
    if not isinstance(record, dict) or record.get("kind") != "header":
        raise TranscriptError(name, number, 'a transcript starts with a line that has "kind": "header"')
    version = record.get("version")
    if isinstance(version, int) and version > VERSION:
        raise TranscriptError(name, number, f"this is version {version}, and this release reads up to {VERSION}")
    try:
        return Header.model_validate(record)
    except ValidationError as error:
        raise TranscriptError(name, number, f"in the header, {describe(error)}") from None


def _line(name: str, header: Header, number: int, record: Any) -> Line:
    try:
        check_shape(record, header.adapter)
    except (ValueError, HarnessError) as error:
        raise TranscriptError(name, number, describe(error) if isinstance(error, ValidationError) else error) from None
    return Line(number, record["dir"], record["msg"])


def _cut_short(header: Header, lines: list[Line]) -> str | None:
    """What shows that the file ends early. If only the bridge's last frames are missing, the replay shows it."""
    if not any(line.frame_type for line in lines):
        return "the bridge sends nothing in it"
    if not any(line.dir == "host>bridge" or line.is_event("disconnect") for line in lines):
        return "the host sends nothing in it"
    if lines[-1].is_event("connect"):
        return "the bridge does not answer the connect"
    if any(line.is_command("stop") for line in lines) and not any(line.is_event("bridge-exit") for line in lines):
        return "no bridge-exit event follows the stop"
    if header.adapter == "deepagents":
        return None if lines[-1].is_event("files-after") else "it does not end with the files-after event"
    unfinished: Line | None = None
    prompt = None
    for line in lines:
        if line.is_command("start"):
            unfinished = line
            prompt = None
        elif line.dir == "bridge>agent" and line.msg.get("method") == "session/prompt":
            prompt = line.msg.get("id")
        elif (
            line.frame_type in ("finish", "error")
            or line.is_event("bridge-exit", "agent-exit")
            or (line.dir == "agent>bridge" and "method" not in line.msg and line.msg["id"] == prompt)
        ):
            unfinished = None
    return f"the turn that starts on line {unfinished.number} does not end" if unfinished else None

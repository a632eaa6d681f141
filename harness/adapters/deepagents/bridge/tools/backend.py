"""The backend that the file and shell tools of Deep Agents call."""

import base64
import os
import threading
from pathlib import PurePath

from deepagents.backends import CompositeBackend
from deepagents.backends.protocol import (
    DEFAULT_GREP_TIMEOUT,
    FILE_NOT_FOUND,
    DeleteResult,
    EditResult,
    ExecuteResponse,
    FileData,
    FileDownloadResponse,
    FileInfo,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    ReadResult,
    SandboxBackendProtocol,
    WriteResult,
)
from typing_extensions import override

from harness._util import codec
from harness.adapters.deepagents.bridge.tools import changes, editing
from harness.adapters.deepagents.bridge.tools.paths import unescape
from harness.adapters.deepagents.bridge.tools.reading import is_binary, open_regular, read_lines, read_whole
from harness.adapters.deepagents.bridge.tools.search import Search
from harness.adapters.deepagents.bridge.tools.shell import Shell
from harness.bridge.reaper import Reaper
from harness.limits import FILE_BYTES, MIB

_EDIT_BYTES = 256 * MIB
_MEDIA_BYTES = 20 * MIB
_GLOB_SECONDS = 8  # Deep Agents gives up after 10
_GLOB_PATHS = 10_000
_LISTED_FAILURES = 20
# Deep Agents expects the content of these files in base64.
MEDIA_SUFFIXES = {
    *(".png", ".jpeg", ".jpg", ".webp", ".gif", ".heic", ".heif", ".pdf", ".ppt", ".pptx"),
    *(".mp4", ".mpeg", ".mov", ".avi", ".flv", ".mpg", ".webm", ".wmv", ".3gpp"),
    *(".wav", ".mp3", ".aiff", ".aac", ".ogg", ".flac"),
}


def build_backend(work_dir: str, artifacts_dir: str, reaper: Reaper) -> CompositeBackend:
    """The backend for `work_dir`. Deep Agents moves long results and old messages into `artifacts_dir`."""
    artifacts_dir = os.path.realpath(artifacts_dir)
    backend = _SandboxBackend(work_dir, Shell(work_dir, artifacts_dir, reaper))
    return CompositeBackend(backend, routes={}, artifacts_root=artifacts_dir)


class _SandboxBackend(SandboxBackendProtocol):
    """Works on the sandbox's own files. Paths arrive absolute, and those to be changed have no link in them."""

    def __init__(self, work_dir: str, shell: Shell) -> None:
        self._work_dir = work_dir
        self._shell = shell
        # Each call has a thread. One lock for all files holds however they are spelt, and for every subagent.
        self._changing = threading.Lock()

    @override
    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await self._shell.run(command, timeout)

    @override
    def ls(self, path: str) -> LsResult:
        path = unescape(path)
        try:
            entries = sorted(map(_describe, os.scandir(path)), key=lambda entry: entry["path"])
        except OSError as error:
            return LsResult(error=_failure("Cannot list", path, error))
        return LsResult(entries=entries)

    @override
    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        path = unescape(file_path)
        try:
            if PurePath(path).suffix.lower() in MEDIA_SUFFIXES:
                return _read_media(path)
            return _read_text(path, max(offset, 0), limit)
        except FileNotFoundError:
            return ReadResult(error=codec.mend(f"File '{path}' not found"))
        except OSError as error:
            return ReadResult(error=_failure("Cannot read", path, error))

    @override
    def write(self, file_path: str, content: str) -> WriteResult:
        path = unescape(file_path)
        try:
            with self._changing:
                changes.write(path, content.encode())
        except (OSError, UnicodeError) as error:
            return WriteResult(error=_failure("Error writing file", path, error))
        return WriteResult(path=codec.mend(path))

    @override
    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        path = unescape(file_path)
        occurrences = 0

        def change(data: bytes) -> bytes:
            nonlocal occurrences
            edited, occurrences = editing.replace(data, old_string, new_string, everywhere=replace_all)
            return edited

        try:
            with self._changing:
                changes.rewrite(path, change, _EDIT_BYTES)
        except editing.NoReplacementError as error:
            return EditResult(error=codec.mend(str(error)))
        except FileNotFoundError:
            return EditResult(error=codec.mend(f"Error: File '{path}' not found"))
        except (OSError, UnicodeError) as error:
            return EditResult(error=_failure("Error editing file", path, error))
        return EditResult(path=codec.mend(path), occurrences=occurrences)

    @override
    def delete(self, file_path: str) -> DeleteResult:
        path = unescape(file_path)
        try:
            with self._changing:
                changes.delete(path)
        except FileNotFoundError:
            return DeleteResult(error=codec.mend(f"Error: '{path}' not found"))
        except OSError as error:
            return DeleteResult(error=_failure("Error deleting", path, error))
        return DeleteResult(path=codec.mend(path))

    @override
    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        root = unescape(path or self._work_dir)
        try:
            search = Search(root, pattern, _GLOB_SECONDS)
        except OSError as error:
            return GlobResult(error=_failure("Cannot search", root, error))
        matches = [FileInfo(path=found) for found in sorted(search.paths(_GLOB_PATHS))]
        if search.cut_short or search.unreadable:
            return GlobResult(None, matches, True, "budget" if search.cut_short else "unreadable")
        return GlobResult(matches=matches)

    @override
    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        if "\n" in pattern:
            return GrepResult(error="Error: The pattern has a line break, and lines are searched one at a time")
        root = unescape(path or self._work_dir)
        try:
            search = Search(root, glob, DEFAULT_GREP_TIMEOUT)
        except OSError as error:
            return GrepResult(error=_failure("Error searching path", root, error))
        matches = search.lines(pattern, max_count)
        return GrepResult(error=_unreadable_note(search), matches=matches, truncated=search.cut_short)

    @override
    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [_download(path) for path in paths]

    @override
    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [_upload(path, content) for path, content in files]


def _unreadable_note(search: Search) -> str | None:
    if not search.unreadable:
        return None
    heading = "These could not be searched:"
    if search.cut_short:
        # Given an error, Deep Agents leaves out its own note on a search that was cut short.
        heading = f"The search stopped early. {heading}"
    return codec.mend("\n".join([heading, *search.unreadable[:_LISTED_FAILURES]]))


def _describe(entry: os.DirEntry[str]) -> FileInfo:
    is_dir = os.path.isdir(entry)
    return FileInfo(path=f"{entry.path}/" if is_dir else entry.path, is_dir=is_dir)


def _read_media(path: str) -> ReadResult:
    with open_regular(path) as file:
        content = base64.b64encode(read_whole(file, _MEDIA_BYTES)).decode()
    return ReadResult(file_data=FileData(content=content, encoding="base64"))


def _read_text(path: str, offset: int, limit: int) -> ReadResult:
    nothing = FileData(content="", encoding="utf-8")
    with open_regular(path) as file:
        if limit <= 0:
            return ReadResult(file_data=nothing, no_lines_requested=True)
        binary = is_binary(file)
        lines, total = read_lines(file, offset, limit)
    content = "".join(f"{line}\n" for line in lines)
    # Text may hold a NUL, as the output of `find -print0` does.
    if binary and "\ufffd" in content:
        return ReadResult(error=codec.mend(f"'{path}' is a binary file"))
    if total == 0:
        return ReadResult(file_data=nothing)
    if not lines:
        return ReadResult(error=f"Line offset {offset} exceeds file length ({total} lines)")
    end = offset + len(lines)
    return ReadResult(
        file_data=FileData(content=content, encoding="utf-8"),
        total_lines=total,
        start_line=offset + 1,
        end_line=end,
        next_offset=None if end == total else end,
    )


def _download(path: str) -> FileDownloadResponse:
    try:
        with open_regular(path) as file:
            return FileDownloadResponse(path, read_whole(file, FILE_BYTES))
    except FileNotFoundError:
        return FileDownloadResponse(path, error=FILE_NOT_FOUND)
    except OSError as error:
        return FileDownloadResponse(path, error=error.strerror)


def _upload(path: str, content: bytes) -> FileUploadResponse:
    try:
        changes.write(path, content)
    except OSError as error:
        return FileUploadResponse(path, error.strerror)
    return FileUploadResponse(path)


def _failure(action: str, path: str, error: OSError | UnicodeError) -> str:
    cause = error.strerror if isinstance(error, OSError) else error
    return codec.mend(f"{action} '{path}': {cause}")

"""The reference client's files and terminals."""

import os
import signal
import subprocess
import threading
from contextlib import suppress

from conformance.acp.clients.reference.faults import has_fault
from conformance.acp.clients.reference.link import Message


def read_file(params: Message) -> Message:
    """Serve `fs/read_text_file`."""
    with open(params["path"], encoding="latin-1" if has_fault("fs.read") else "utf-8", newline="") as file:
        lines = file.readlines()
    first = params.get("line", 0) if has_fault("fs.range") else params.get("line", 1) - 1
    text = "".join(lines[first:][: params.get("limit")])
    return {"content": text.strip() if has_fault("fs.read:strips") else text}


def write_file(params: Message) -> Message:
    """Serve `fs/write_text_file`."""
    exists = os.path.exists(params["path"])
    if (has_fault("fs.create:silent") and not exists) or (has_fault("fs.write:skips-empty") and not params["content"]):
        return {}
    mode = "r+" if has_fault("fs.write" if exists else "fs.create") else "w"
    with open(params["path"], mode, encoding="utf-8", newline="") as file:
        file.write(params["content"])
    return {}


class ReferenceTerminal:
    """One command that runs for the agent."""

    def __init__(self, params: Message) -> None:
        argv = [params["command"], *params.get("args", ())]
        if has_fault("terminal.args"):
            argv = " ".join(argv).split()
        elif has_fault("terminal.create:never-runs"):
            argv = ["true"]
        variables = {each["name"]: each["value"] for each in params.get("env", ())}
        if variables and has_fault("terminal.env:refuses"):
            raise KeyError
        self.ended = threading.Event()
        self._limit = params.get("outputByteLimit")
        self._output = b""
        self._process = subprocess.Popen(
            argv,
            env=None if has_fault("terminal.env") else os.environ | variables,
            cwd=None if has_fault("terminal.cwd") else params.get("cwd"),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if has_fault("terminal.output:no-stderr") else subprocess.STDOUT,
            start_new_session=True,
        )
        threading.Thread(target=self._read, daemon=True).start()

    def exit_status(self) -> Message:
        """How the command has ended."""
        code = 0 if has_fault("terminal.exit-status") else self._process.returncode or 0
        if has_fault("terminal.exit-status:killed"):
            code = max(code, 0)
        return {"exitCode": code} if code >= 0 else {"signal": signal.Signals(-code).name}

    def output(self) -> Message:
        """Serve `terminal/output`."""
        has_ended = self.ended.is_set()
        kept = b"" if has_fault("terminal.output") and not has_ended else self._output
        is_cut = self._limit is not None and len(kept) > self._limit and not has_fault("terminal.limit")
        if is_cut and self._limit is not None:
            kept = kept[: self._limit] if has_fault("terminal.limit:keeps-front") else kept[len(kept) - self._limit :]
        text = kept.decode(errors="replace" if has_fault("terminal.boundary") else "ignore")
        result: Message = {"output": text, "truncated": is_cut}
        if has_ended or has_fault("terminal.exit-status:early"):
            result["exitStatus"] = self.exit_status()
        return result

    def kill(self) -> None:
        """End the command and its children."""
        if not self.ended.is_set():
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _read(self) -> None:
        assert self._process.stdout
        while chunk := os.read(self._process.stdout.fileno(), 65536):
            self._output += chunk.decode(errors="replace").encode() if has_fault("terminal.output:splits") else chunk
        self._process.wait()
        self.ended.set()

"""The work behind `harness sandbox`, kept apart so that `--help` imports none of it."""

import asyncio
import codecs
import json
import os
import sys
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import datetime
from typing import Any, TextIO

import click

from harness._util.json_values import JsonObject
from harness.errors import SandboxError
from harness.terminal import printable
from mock_sandbox.guest.link import CHUNK
from mock_sandbox.guest.operation import Operation
from mock_sandbox.local import housekeeping
from mock_sandbox.local.process import LocalProcess
from mock_sandbox.local.provider import LocalSandbox
from mock_sandbox.local.session import LocalSession
from mock_sandbox.state import SandboxRecord, Snapshot, is_running
from mock_sandbox.supervisor import client, requests


def show(rows: list[JsonObject], as_json: bool) -> None:
    """Print rows that all have the same keys, as a table or as JSON."""
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    if not rows:
        click.echo("Nothing to show.", err=True)
        return
    table = [[name.upper() for name in rows[0]]]
    for row in rows:
        table.append([_cell(value) for value in row.values()])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        click.echo("  ".join(map(str.ljust, cells, widths)).rstrip())


def sandbox_rows() -> list[JsonObject]:
    """A row for each sandbox, oldest first."""
    rows = []
    for record in sorted(SandboxRecord.all(), key=lambda record: record.created_at):
        running = is_running(record)
        rows.append(
            {
                "name": record.name,
                "engine": record.spec.engine,
                "state": "running" if running else "stopped",
                "ports": record.ports,
                "created": _time(record.created_at),
                "expires": _time(record.expires_at) if running else None,
            }
        )
    return rows


def snapshot_rows() -> list[JsonObject]:
    """A row for each template and snapshot, oldest first."""
    return [
        {
            "name": saved.name,
            "engine": saved.spec.engine,
            "identity": saved.identity,
            "created": _time(saved.created_at),
        }
        for saved in sorted(Snapshot.all(), key=lambda saved: saved.created_at)
    ]


async def log_rows(name: str) -> list[JsonObject]:
    """A row for each entry of a sandbox's egress log. Why it stopped, if it did, goes to stderr."""
    async with LocalSession.visit(name) as box:
        record = SandboxRecord.find(name)
        if record and record.ended_because:
            click.echo(printable(f"Not running. {record.ended_because}."), err=True)
        if not box.transforms_requests:
            click.echo("The process engine has no gateway, so it logs no traffic.", err=True)
            return []
        fields = ("verdict", "host", "port", "method", "path", "status", "rule", "reason")
        return [
            {"time": _time(entry.time), **{field: getattr(entry, field) for field in fields}}
            for entry in await box.egress_log()
        ]


async def execute(name: str, command: str | Sequence[str], interactive: bool) -> int:
    """Run a command in a sandbox with its output on ours, and return its exit code."""
    async with AsyncExitStack() as stack:
        box = await stack.enter_async_context(LocalSandbox().borrow(name))
        process = await box.spawn(command, stdin=interactive)
        stack.push_async_callback(process.kill)
        if interactive:
            threading.Thread(target=_feed, args=(process, asyncio.get_running_loop()), daemon=True).start()
        await asyncio.gather(_copy(process.stdout, sys.stdout), _copy(process.stderr, sys.stderr))
        return await process.wait()


async def stop(names: Sequence[str], force: bool) -> None:
    """End the processes of each sandbox."""
    await _end_each(names, requests.STOP, force, "Stopped")


async def remove(names: Sequence[str], force: bool) -> None:
    """Stop and delete each sandbox."""
    await _end_each(names, requests.DESTROY, force, "Removed")


async def _end_each(
    names: Sequence[str], operation: Operation[requests.EndRequest, Any], force: bool, done: str
) -> None:
    """One that cannot be ended does not spare the rest."""
    problems = []
    for name in names:
        try:
            async with client.attached(name) as (link, _):
                await operation.call(link, {"force": force})
            click.echo(printable(f"{done} sandbox {name}"))
        except SandboxError as error:
            problems.append(str(error))
    if problems:
        raise SandboxError("\n".join(problems))


async def prune(templates: bool, everything: bool) -> None:
    """Delete what is no longer needed, and print a line for each thing."""
    async for line in housekeeping.prune(templates=templates, everything=everything):
        click.echo(printable(line))


async def _copy(chunks: AsyncIterator[bytes], sink: TextIO) -> None:
    """A file or pipe gets the exact bytes. A terminal gets text with no escape sequence."""
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    async for chunk in chunks:
        sink.buffer.write(printable(decode(chunk)).encode() if sink.isatty() else chunk)
        sink.buffer.flush()


def _feed(process: LocalProcess, loop: asyncio.AbstractEventLoop) -> None:
    """On a thread that exit does not wait for, because a read from a terminal cannot be cancelled."""
    with suppress(SandboxError, RuntimeError):
        while data := os.read(sys.stdin.fileno(), CHUNK):
            asyncio.run_coroutine_threadsafe(process.write_stdin(data), loop).result()
        asyncio.run_coroutine_threadsafe(process.close_stdin(), loop)


def _time(seconds: float | None) -> str | None:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds") if seconds else None


def _cell(value: object) -> str:
    if value is None:
        return "-"
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return " ".join(printable(text).split()) or "-"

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

from harness.errors import SandboxError
from harness.terminal import printable
from mock_sandbox.guest.link import CHUNK
from mock_sandbox.local import housekeeping
from mock_sandbox.local.process import LocalProcess
from mock_sandbox.local.provider import LocalSandbox
from mock_sandbox.local.session import LocalSession
from mock_sandbox.state import SandboxRecord, Snapshot

Row = dict[str, Any]


def show(rows: list[Row], as_json: bool) -> None:
    if as_json:
        return click.echo(json.dumps(rows, indent=2))
    if not rows:
        return click.echo("Nothing to show.", err=True)
    table = [[name.upper() for name in rows[0]], *([_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table))


def sandbox_rows() -> list[Row]:
    rows = []
    for record in sorted(SandboxRecord.all(), key=lambda record: record.created_at):
        running = housekeeping.is_running(record)
        rows.append(
            {"name": record.name, "engine": record.spec.engine, "state": "running" if running else "stopped"}
            | {"ports": record.ports, "created": _time(record.created_at)}
            | {"expires": _time(record.expires_at if running else None)}
        )
    return rows


def snapshot_rows() -> list[Row]:
    return [
        {
            "name": saved.name,
            "engine": saved.spec.engine,
            "identity": saved.identity,
            "created": _time(saved.created_at),
        }
        for saved in sorted(Snapshot.all(), key=lambda saved: saved.created_at)
    ]


async def log_rows(name: str) -> list[Row]:
    async with LocalSession.visit(name) as box:
        if (record := SandboxRecord.find(name)) and record.ended_because:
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
    async with AsyncExitStack() as stack:
        box = await stack.enter_async_context(LocalSandbox().borrow(name))
        process = await box.spawn(command, stdin=interactive)
        stack.push_async_callback(process.kill)
        if interactive:
            threading.Thread(target=_feed, args=(process, asyncio.get_running_loop()), daemon=True).start()
        await asyncio.gather(_copy(process.stdout, sys.stdout), _copy(process.stderr, sys.stderr))
        return await process.wait()


async def remove(names: Sequence[str], force: bool) -> None:
    """One that cannot be removed does not spare the rest."""
    problems = []
    for name in names:
        try:
            async with LocalSession.visit(name) as box:
                await box.ask("destroy", force=force)
            click.echo(printable(f"Removed sandbox {name}"))
        except SandboxError as error:
            problems.append(str(error))
    if problems:
        raise SandboxError("\n".join(problems))


async def prune(templates: bool, everything: bool) -> None:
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
    text = ",".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
    return " ".join(printable(text).split()) or "-"

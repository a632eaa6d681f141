"""Files that the client reads and writes for the agent."""

from pathlib import Path

from conformance.acp.clients.live.context import ClientContext, not_offered, refused
from conformance.acp.clients.live.turn import AgentTurn, new_id
from conformance.acp.findings import FIX_FIRST, Finding, failed
from conformance.acp.live.scenario import scenario
from conformance.acp.traffic import TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import as_string

READ, WRITE = "fs/read_text_file", "fs/write_text_file"
_RANGES = ({"line": 2, "limit": 2}, {"line": 1, "limit": 1}, {"line": 4}, {"limit": 2}, {"line": 5, "limit": 9})


@scenario(
    "turn",
    *("client.fs.read", "client.fs.range", "client.fs.write", "client.fs.create"),
    versions=(1,),
)
async def read_and_write(context: ClientContext) -> None:
    """What the client says is compared with the disk."""
    can_read, can_write = context.traits.has("fs.readTextFile"), context.traits.has("fs.writeTextFile")
    if not can_read:
        context.add_for_each(["client.fs.read", "client.fs.range"], not_offered("", "fs.readTextFile"))
    if not can_write:
        context.add_for_each(["client.fs.write", "client.fs.create"], not_offered("", "fs.writeTextFile"))
    if not (can_read or can_write):
        return
    turn = await context.turn(hint="Allow the reads and writes, which are in a temporary folder.")
    folder = context.new_directory(turn)
    if can_read:
        await _read(context, turn, folder)
    if can_write:
        await _write(context, turn, folder)


async def _read(context: ClientContext, turn: AgentTurn, folder: Path) -> None:
    lines = [f"line {number} {new_id('é😀')}\n" for number in range(1, 6)]
    path = folder / "five lines.txt"
    path.write_text("".join(lines), "utf-8")
    response = await context.call(turn, READ, path=str(path))
    if response.error is not None:
        context.add_for_each(["client.fs.read", "client.fs.range"], refused("", response))
        return
    _judge_text(context, "client.fs.read", response, "".join(lines))
    for part in _RANGES:
        wanted = lines[part.get("line", 1) - 1 :][: part.get("limit")]
        _judge_text(context, "client.fs.range", await context.call(turn, READ, path=str(path), **part), "".join(wanted))
    await context.call(turn, READ, path=str(folder / "missing.txt"))  # any answer will do


def _judge_text(context: ClientContext, id: str, response: TrafficEntry, wanted: str) -> None:
    """The specification does not say whether the last line keeps its newline."""
    text = as_string(response.result, "content")
    got = quote(text) if response.error is None else "an error"
    is_right = text.removesuffix("\n") == wanted.removesuffix("\n")
    context.judge(id, is_right, f"The read gave {got}, and not {quote(wanted)}.", response.request, response)


async def _write(context: ClientContext, turn: AgentTurn, folder: Path) -> None:
    old = folder / "old.txt"
    old.write_text("A text that is longer than the one that replaces it.\n" * 3)
    overwrite = await _write_and_look(context, turn, old, "client.fs.write")
    if overwrite.error is not None:
        context.add(refused("client.fs.write", overwrite))
    elif any(finding.status == "fail" and finding.id == "client.fs.write" for finding in context.findings):
        context.add(Finding("client.fs.create", "not-exercised", "Writes do not work.", remedy=FIX_FIRST))
        return
    creation = await _write_and_look(context, turn, folder / "new é.txt", "client.fs.create")
    if creation.error is not None and overwrite.error is not None:
        context.add(refused("client.fs.create", creation))
    elif creation.error is not None:
        detail = f"The client writes to a file that exists, but a new one beside it gets {quote(creation.error)}."
        context.add(failed("client.fs.create", detail, creation.request, creation))


async def _write_and_look(context: ClientContext, turn: AgentTurn, path: Path, id: str) -> TrafficEntry:
    text = f"{new_id('é😀')}\nsecond line\n"
    response = await context.call(turn, WRITE, path=str(path), content=text)
    if response.error is not None:
        return response

    def on_disk() -> str | None:
        return path.read_bytes().decode(errors="replace") if path.is_file() else None

    is_saved = await context.until(lambda: on_disk() == text, context.timeouts.grace / 2)  # an editor may save later
    found = "there is no such file" if on_disk() is None else f"the file holds {quote(on_disk())}"
    if not context.judge(
        id, is_saved, f"The write of {quote(text)} succeeded, but {found}.", response.request, response
    ):
        return response
    if context.traits.has("fs.readTextFile"):
        read_back = await context.call(turn, READ, path=str(path))
        if read_back.error is None:
            _judge_text(context, "client.fs.read", read_back, text)
    return response

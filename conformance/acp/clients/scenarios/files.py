"""Files that the client reads and writes for the agent."""

from pathlib import Path

from conformance.acp.clients.live.context import ClientContext, not_offered, refused
from conformance.acp.clients.live.turn import LONG_TEXT, AgentTurn, new_id
from conformance.acp.findings import FIX_FIRST, Finding, failed
from conformance.acp.live.scenario import scenario
from conformance.acp.traffic import TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import as_string

READ, WRITE = "fs/read_text_file", "fs/write_text_file"
_RANGES = ({"line": 2, "limit": 2}, {"line": 1, "limit": 1}, {"line": 4}, {"limit": 2}, {"line": 5, "limit": 9})
_SHOWN = 60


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
    lines = [f"  line {number} {new_id('é😀')} \n" for number in range(1, 6)]
    lines[3] = "\n"  # no range ends here, where it could not be told from a last newline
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
    if not context.driver.has_person:  # an editor may answer from its buffer
        path.write_text("Changed on disk.\n")
        _judge_text(context, "client.fs.read", await context.call(turn, READ, path=str(path)), "Changed on disk.\n")
    await context.call(turn, READ, path=str(folder / "missing.txt"))  # any answer will do


def _judge_text(context: ClientContext, id: str, response: TrafficEntry, wanted: str) -> None:
    """The specification does not say whether the last line keeps its newline."""
    text = as_string(response.result, "content")
    got = _difference(text, wanted) if response.error is None else f"the error {quote(response.error)}"
    is_right = response.error is None and text.removesuffix("\n") == wanted.removesuffix("\n")
    context.judge(id, is_right, f"The read gave {got}.", response.request, response)


def _difference(text: str, wanted: str) -> str:
    same = next((n for n, (a, b) in enumerate(zip(text, wanted, strict=False)) if a != b), min(len(text), len(wanted)))
    if same < _SHOWN:
        return f"{quote(text)}, and not {quote(wanted)}"
    return f"{quote(text[same:], _SHOWN)} after {same:,} characters, and not {quote(wanted[same:], _SHOWN)}"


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
    if overwrite.error is None:
        await _write_odd_texts(context, turn, old)


async def _write_odd_texts(context: ClientContext, turn: AgentTurn, path: Path) -> None:
    await _write_and_look(context, turn, path, "client.fs.write", LONG_TEXT)  # a policy may limit the size
    if context.driver.has_person:  # an editor may tidy a file as it saves
        return
    for text in ("  no last newline ", ""):
        response = await _write_and_look(context, turn, path, "client.fs.write", text)
        detail = f"The client writes to this file, but the text {quote(text)} gets {quote(response.error)}."
        context.judge("client.fs.write", response.error is None, detail, response.request, response)


async def _write_and_look(
    context: ClientContext, turn: AgentTurn, path: Path, id: str, text: str | None = None
) -> TrafficEntry:
    if text is None:
        text = f"{new_id('é😀')}\nsecond line\n"
    response = await context.call(turn, WRITE, path=str(path), content=text)
    if response.error is not None:
        return response

    def on_disk() -> str | None:
        return path.read_bytes().decode(errors="replace") if path.is_file() else None

    is_saved = await context.until(lambda: on_disk() == text, context.timeouts.grace / 2)  # an editor may save later
    saved = on_disk()
    found = "there is no such file" if saved is None else f"the file holds {_difference(saved, text)}"
    if not context.judge(id, is_saved, f"The write succeeded, but {found}.", response.request, response):
        return response
    if context.traits.has("fs.readTextFile"):
        read_back = await context.call(turn, READ, path=str(path))
        # A policy may limit the size, and a person may refuse, but nothing else keeps an agent from its own text.
        if read_back.error is None or not (context.driver.has_person or text == LONG_TEXT):
            _judge_text(context, "client.fs.read", read_back, text)
    return response

"""Commands that the client runs for the agent."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from conformance.acp.clients.live.commands import EXIT_CODE, FIRST_WORDS, LAST_WORDS, HeldCommand, write_script
from conformance.acp.clients.live.context import ClientContext, refused
from conformance.acp.clients.live.turn import AgentTurn, new_id
from conformance.acp.findings import FIX_FIRST, failed, passed
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import ScenarioStopped, not_provoked
from conformance.acp.traffic import TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, as_string, dig
from harness.protocol.jsonrpc import REQUEST_CANCELLED

CREATE, OUTPUT, WAIT = "terminal/create", "terminal/output", "terminal/wait_for_exit"
KILL, RELEASE = "terminal/kill", "terminal/release"

_HINT = "Allow the commands, which are scripts in a temporary folder."
_ARGUMENTS = ["plain", "two words", "it's", "$HOME", "*"]
_LONG_OUTPUT = f"FIRST{'é' * 200}LAST"
_LIMIT = 101  # which falls inside an é
_POLLS = 10
_SETTINGS = {
    "args": "client.terminal.args",
    "env": "client.terminal.env",
    "cwd": "client.terminal.cwd",
    "outputByteLimit": "client.terminal.limit",
}


@dataclass(frozen=True)
class _ClientTerminal:
    context: ClientContext
    turn: AgentTurn
    created: TrafficEntry

    @property
    def id(self) -> str:
        return as_string(self.created.result, "terminalId")

    async def call(self, method: str) -> TrafficEntry:
        return await self.context.call(self.turn, method, terminalId=self.id)

    async def output(self, is_complete: Callable[[TrafficEntry], object]) -> TrafficEntry:
        """Ask until the answer is complete, since output takes a moment to reach the client."""
        response = await self.call(OUTPUT)
        for _ in range(_POLLS):
            if is_complete(response):
                break
            await self.context.until(lambda: False, self.context.timeouts.grace / 2 / _POLLS)
            response = await self.call(OUTPUT)
        return response

    async def output_with(self, words: str) -> TrafficEntry:
        return await self.output(lambda response: words in _text(response))


def _text(response: TrafficEntry) -> str:
    return as_string(response.result, "output")


def _told(response: TrafficEntry) -> str:
    return quote(response.body.get("error", response.result))


async def _start_held(context: ClientContext, turn: AgentTurn, command: HeldCommand) -> _ClientTerminal:
    """Start a command that does not end by itself. The scenario ends unless it is seen to run."""
    request = turn.request(CREATE, command=command.path)
    await context.until(
        lambda: request.response or command.has_started() or turn.connection.ended, context.answer_seconds
    )
    if command.has_started() and not await context.answered(turn, request, context.timeouts.grace):
        command.let_go()
        late = await context.response(turn, request)
        context.add(failed("client.terminal.create", "The answer came only when the command had ended.", request, late))
        raise not_provoked("The breach of client.terminal.create hides this.", FIX_FIRST)
    if not request.response:
        raise context.unanswered(turn, request, context.timeouts.deadline)
    if request.response.error is not None:
        raise ScenarioStopped(refused("", request.response))
    has_started = await context.until(command.has_started, context.timeouts.grace)
    detail = "The client gave a terminal's id, but the command never ran."
    if not context.judge("client.terminal.create", has_started, detail, request, request.response):
        raise not_provoked("The breach of client.terminal.create hides this.", FIX_FIRST)
    return _ClientTerminal(context, turn, request.response)


async def _run(context: ClientContext, turn: AgentTurn, script: str, **params: object) -> _ClientTerminal:
    created = await context.call(turn, CREATE, command=script, **params)
    if created.error is not None:
        if not context.driver.has_person:  # who may refuse one command and allow the next
            await _find_refused_setting(context, turn, script, params)
        raise ScenarioStopped(refused("", created))
    terminal = _ClientTerminal(context, turn, created)
    await terminal.call(WAIT)
    return terminal


async def _find_refused_setting(context: ClientContext, turn: AgentTurn, script: str, params: JsonObject) -> None:
    """A client that runs a command, but not with a harmless setting, does not take that setting."""

    async def run_with(**setting: object) -> TrafficEntry:
        created = await context.call(turn, CREATE, command=script, **setting)
        if created.error is None:
            await _ClientTerminal(context, turn, created).call(RELEASE)
        return created

    if (await run_with()).error is not None:
        return
    for name, value in params.items():
        created = await run_with(**{name: ["plain"] if name == "args" else value})
        if created.error is not None:
            detail = f"The client runs the command, but with `{name}` it says {_told(created)}."
            context.add(failed(_SETTINGS[name], detail, created.request, created))


@scenario(
    "turn",
    *("client.terminal.create", "client.terminal.output", "client.terminal.exit-status", "client.terminal.args"),
    *("client.terminal.env", "client.terminal.cwd", "client.terminal.limit", "client.terminal.boundary"),
    versions=(1,),
)
async def run_commands(context: ClientContext) -> None:
    """Commands that run to their end."""
    context.require("terminal")
    turn = await context.turn(hint=_HINT)
    folder = context.new_directory(turn)
    with HeldCommand(folder, "held", pause_at=1) as command:  # inside a character
        await _life(context, await _start_held(context, turn, command), command)
    await _success(context, turn, folder)
    await _limit(context, turn, folder)
    await _settings(context, turn, folder)


async def _life(context: ClientContext, terminal: _ClientTerminal, command: HeldCommand) -> None:
    early = await terminal.output_with(FIRST_WORDS)
    detail = f"The running command has printed {quote(FIRST_WORDS)}, but the client says {_told(early)}."
    context.judge("client.terminal.output", FIRST_WORDS in _text(early), detail, early)
    status = early.result.get("exitStatus")
    context.judge("client.terminal.exit-status", status is None, "There is an `exitStatus` while it runs.", early)
    waiting = terminal.turn.request(WAIT, terminalId=terminal.id)
    too_soon = await context.answered(terminal.turn, waiting, 3 * context.timeouts.quiet)
    command.let_go()
    ended = await context.response(terminal.turn, waiting)
    if too_soon:
        context.add(
            failed("client.terminal.exit-status", f"{WAIT} was answered while the command ran.", waiting, ended)
        )
    else:
        detail = f"The command exited with {EXIT_CODE}, but the client says {_told(ended)}."
        context.judge("client.terminal.exit-status", ended.result.get("exitCode") == EXIT_CODE, detail, ended)
    last = await terminal.output(lambda response: LAST_WORDS in _text(response) and response.result.get("exitStatus"))
    is_whole = _text(last).count(FIRST_WORDS) == _text(last).count(LAST_WORDS) == 1
    printed = f"{quote([FIRST_WORDS, LAST_WORDS])}, with a pause between the bytes of the €"
    detail = f"The command has printed {printed}, but the client says {_told(last)}."
    context.judge("client.terminal.output", is_whole, detail, last)
    detail = f"The command has exited with {EXIT_CODE}, but the client says {_told(last)}."
    context.judge("client.terminal.exit-status", dig(last.result, "exitStatus", "exitCode") == EXIT_CODE, detail, last)
    context.judge("client.terminal.limit", not last.result.get("truncated"), "A short output is `truncated`.", last)
    await terminal.call(RELEASE)


async def _success(context: ClientContext, turn: AgentTurn, folder: Path) -> None:
    """A command that exits with 0, and prints less than its limit, on standard error."""
    terminal = await _run(context, turn, write_script(folder / "short", "echo warning >&2"), outputByteLimit=_LIMIT)
    response = await terminal.output(lambda each: "warning" in _text(each) and each.result.get("exitStatus"))
    detail = f'The command has printed "warning" on standard error, but the client says {_told(response)}.'
    context.judge("client.terminal.output", "warning" in _text(response), detail, response)
    code = dig(response.result, "exitStatus", "exitCode")
    detail = f"The command has exited with 0, but the client says {_told(response)}."
    context.judge("client.terminal.exit-status", code == 0, detail, response)
    detail = "An output below its limit is `truncated`."
    context.judge("client.terminal.limit", not response.result.get("truncated"), detail, response)
    await terminal.call(RELEASE)


async def _limit(context: ClientContext, turn: AgentTurn, folder: Path) -> None:
    script = write_script(folder / "long", f"printf %s {_LONG_OUTPUT}")
    terminal = await _run(context, turn, script, outputByteLimit=_LIMIT)
    response = await terminal.output_with("LAST")
    marked = terminal.created.request, response
    text = _text(response)
    whole_characters = "".join(c for c in text if c != "\ufffd" and not "\ud800" <= c <= "\udfff")
    size = len(whole_characters.encode())
    if size > _LIMIT:
        fault = f"The output has {size} bytes, though the limit is {_LIMIT}."
    elif "LAST" not in text:
        fault = f"The end of the output is missing: {quote(text)}"
    else:
        fault = "" if response.result.get("truncated") is True else "The output was cut, but is not `truncated`."
    context.judge("client.terminal.limit", not fault, fault, *marked)
    if text != whole_characters:
        context.add(failed("client.terminal.boundary", f"The cut split a character: {quote(text, 20)}", *marked))
    elif "é" in text and "FIRST" not in text:
        context.add(passed("client.terminal.boundary"))
    await terminal.call(RELEASE)


async def _settings(context: ClientContext, turn: AgentTurn, folder: Path) -> None:
    """The command writes what it got to a file, so that this does not depend on the terminal's output."""
    seen = folder / "seen"
    report = '{ pwd -P; printf "%s\\n" "$HARNESS_CHECK" "$@" END; }'
    script = write_script(folder / "settings", f"{report} > {shlex.quote(str(seen))}")
    value = f"{new_id('value')} é"
    env = [{"name": "HARNESS_CHECK", "value": value}]
    terminal = await _run(context, turn, script, args=_ARGUMENTS, env=env, cwd=str(folder))

    def written() -> list[str]:
        return seen.read_text("utf-8", "replace").splitlines() if seen.exists() else []

    request = terminal.created.request
    if not await context.until(lambda: written()[-1:] == ["END"], context.timeouts.grace):
        output = await terminal.call(OUTPUT)
        detail = f"With the arguments {quote(_ARGUMENTS)} the command did not run: {_told(output)}"
        context.add(failed("client.terminal.args", detail, request, output))
        raise not_provoked("The breach of client.terminal.args hides this.", FIX_FIRST)
    cwd, variable, *arguments, _ = written()
    context.judge("client.terminal.args", arguments == _ARGUMENTS, f"The command got {quote(arguments)}.", request)
    context.judge("client.terminal.env", variable == value, f"The variable's value was {quote(variable)}.", request)
    context.judge("client.terminal.cwd", cwd == os.path.realpath(folder), f"The command ran in {quote(cwd)}.", request)
    await terminal.call(RELEASE)


@scenario(
    "turn",
    *("client.terminal.kill", "client.terminal.release", "client.cancel.request"),
    *("client.terminal.create", "client.terminal.exit-status"),
    versions=(1,),
)
async def stop_commands(context: ClientContext) -> None:
    """Commands that are killed, released, no longer waited for, and run side by side."""
    context.require("terminal")
    turn = await context.turn(hint=_HINT)
    folder = context.new_directory(turn)
    for step in (_kill, _release, _beside_another, _cancel_wait):  # a client may not survive the last
        with HeldCommand(folder, step.__name__.strip("_")) as command:
            await step(context, await _start_held(context, turn, command), command)


async def _kill(context: ClientContext, terminal: _ClientTerminal, command: HeldCommand) -> None:
    """The kill comes while the agent waits for the exit, as it does when an agent's time limit runs out."""
    turn = terminal.turn
    waiting = turn.request(WAIT, terminalId=terminal.id)
    kill = turn.request(KILL, terminalId=terminal.id)
    has_died = await context.until(command.has_died, context.timeouts.grace)
    was_held_up = not kill.response and not waiting.response
    command.let_go()
    killed = await context.served(turn, kill)
    detail = f"{KILL} had to wait for the open {WAIT}." if was_held_up else f"The command runs on after {KILL}."
    if context.judge("client.terminal.kill", has_died, detail, kill, killed):
        ended = await context.answered(turn, waiting, context.timeouts.grace)
        context.judge("client.terminal.kill", ended, f"After {KILL}, the open {WAIT} got no answer.", waiting, killed)
        if ended and ended.result.get("exitCode") == 0 and not ended.result.get("signal"):
            context.add(failed("client.terminal.exit-status", "A killed command is said to have succeeded.", ended))
        for response in (killed, await terminal.call(WAIT), await terminal.call(OUTPUT)):
            detail = f"The command was killed, and {response.method} gets {_told(response)}."
            context.judge("client.terminal.kill", response.error is None, detail, kill, response)
    await terminal.call(RELEASE)


async def _release(context: ClientContext, terminal: _ClientTerminal, command: HeldCommand) -> None:
    released = await terminal.call(RELEASE)
    has_died = await context.until(command.has_died, context.timeouts.grace)
    context.judge(
        "client.terminal.release", has_died, f"The command runs on after {RELEASE}.", released.request, released
    )
    response = await terminal.call(OUTPUT)
    context.judge("client.terminal.release", response.error is not None, "The id still works.", released, response)


async def _cancel_wait(context: ClientContext, terminal: _ClientTerminal, command: HeldCommand) -> None:
    """A client may ignore the cancel, and then answers when the command ends."""
    turn = terminal.turn
    waiting = turn.request(WAIT, terminalId=terminal.id)
    await context.answered(turn, waiting, context.timeouts.quiet)
    if waiting.response or waiting.kind == "note":
        raise not_provoked(f"The client did not wait in {WAIT}.", FIX_FIRST)
    cancel = turn.connection.notify("$/cancel_request", {"requestId": waiting.body["id"]})
    await context.answered(turn, waiting, 3 * context.timeouts.quiet)
    command.let_go()
    response = await context.answered(turn, waiting, context.timeouts.grace)
    got = _told(response) if response else "no answer, not even when the command had ended"
    is_right = response and (response.error is None or response.error_code == REQUEST_CANCELLED)
    if context.judge("client.cancel.request", is_right, f"The cancelled request got {got}.", waiting, cancel, response):
        await terminal.call(WAIT)
        released = await terminal.call(RELEASE)
        detail = f"The release of a command that has exited gets {_told(released)}."
        context.judge("client.terminal.release", released.error is None, detail, released.request, released)


async def _beside_another(context: ClientContext, terminal: _ClientTerminal, command: HeldCommand) -> None:
    with HeldCommand(Path(command.path).parent, "another") as second:
        other = await _start_held(context, terminal.turn, second)
        detail = f"Two running commands have the id {quote(other.id)}."
        if not context.judge("client.terminal.create", other.id != terminal.id, detail, other.created):
            return
        released = await other.call(RELEASE)
    has_died = await context.until(command.has_died, context.timeouts.quiet)
    context.judge("client.terminal.release", not has_died, "Another terminal's command ended too.", released)
    await terminal.call(RELEASE)

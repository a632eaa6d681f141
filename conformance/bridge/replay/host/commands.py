"""What a host sends: its launch of the bridge, and its commands."""

import re
from collections.abc import Iterator

from conformance.bridge.compare.diff import Like, Placed, Strand, containing
from conformance.bridge.replay.host.recorded import RecordedTurn
from conformance.bridge.replay.host.run import HostRun
from conformance.bridge.transcript.call_names import QUESTIONS
from conformance.bridge.transcript.format import WORK_DIR, Line, Transcript, split_turns
from conformance.core.json_text import parsed
from harness._util.json_values import JsonObject, as_object


def commands_in(lines: list[Line]) -> Iterator[Placed]:
    """Leaves out answers that are repeated after a reconnect, and what the replay has no way to ask of a host."""
    for number, turn_lines in enumerate(split_turns(lines)):
        turn = RecordedTurn(turn_lines) if number else None
        for question, line in turn.answers.items() if turn else ():
            yield Strand(number, "the answer to", question), line, line.msg
        for line in turn_lines:
            over = turn and turn.end and line.number > turn.end.number
            idle = (line.is_command("resume") and over) or (line.is_command("abort") and turn and turn.left_waiting)
            if line.dir == "host>bridge" and not idle and not line.is_command("destroy", *QUESTIONS):
                yield Strand(0, "the commands"), line, _in_any_order(line.msg)


def with_our_resumes(lines: list[Line]) -> list[Line]:
    """A recording's lines, with each `resume` as our host must send it.

    A host may ask for frames that it has already seen. Ours never does: it resumes only after a drop, and from the last
    frame that it saw.
    """
    changed = []
    last_seen = 0
    dropped = False
    for line in lines:
        if line.is_command("resume"):
            if dropped:
                cursor = max(line.msg["lastSeenEventId"], last_seen)
                changed.append(Line(line.number, line.dir, line.msg | {"lastSeenEventId": cursor}))
            dropped = False
            continue
        if line.frame_type:
            last_seen = max(last_seen, line.msg.get("seq", 0))
        elif line.is_event("disconnect") and line.msg["by"] == "host":
            dropped = True
        changed.append(line)
    return changed


def _in_any_order(command: JsonObject) -> JsonObject:
    if filtering := as_object(command, "builtinToolFiltering"):
        return command | {"builtinToolFiltering": filtering | {"toolNames": sorted(filtering.get("toolNames", ()))}}
    return command


def expected_launch(recording: Transcript) -> JsonObject:
    """The flags and variables that the recorded host gave its bridge, with patterns for those that vary."""
    config = recording.header.config
    flags = dict(zip(config.args[::2], config.args[1::2], strict=False))
    paths = {name: containing("/") for name, value in flags.items() if value.startswith("/") and value != WORK_DIR}
    varying = {
        "BRIDGE_CHANNEL_TOKEN": Like("64 hex digits", lambda found: bool(re.fullmatch("[0-9a-f]{64}", str(found))))
    }
    varying |= {"BRIDGE_WS_PORT": containing(), "AI_SDK_HARNESS_CLIENT_APP": containing("ai-sdk/harness-deepagents/")}
    env = {name: varying.get(name, parsed(value)) for name, value in config.env.items() if _host_sets(name)}
    return {"flags": flags | paths, "env": env}


def launch_of(replayed: HostRun, recording: Transcript) -> JsonObject:
    """The flags and variables that our host gave its bridge, in the form of `expected_launch`."""
    argv = [word.replace(replayed.work_dir, WORK_DIR) for word in replayed.launch.get("argv", ())]
    env = as_object(replayed.launch, "env")
    chosen = {name: env[name] for name in recording.header.config.env if _host_sets(name) and name in env}
    values = {name: value if name.startswith("BRIDGE_") else parsed(value) for name, value in chosen.items()}
    return {"flags": dict(zip(argv[::2], argv[1::2], strict=False)), "env": values}


def _host_sets(name: str) -> bool:
    return name.startswith(
        ("AI_SDK_ACP_BRIDGE", "AI_SDK_ACP_CLIENT", "AI_SDK_HARNESS", "BRIDGE_CHANNEL", "BRIDGE_WS_PORT")
    )

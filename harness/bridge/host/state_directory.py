"""A session's state directory in the sandbox, as the host reads it. `server/state_files.py` writes most of it."""

import hashlib
import secrets
import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

from harness import limits
from harness._util import codec
from harness._util.json_values import JsonObject
from harness.bridge.host.log_start import LogStart
from harness.bridge.host.process import parse_object
from harness.errors import ProtocolError
from harness.protocol.events import parse_event
from harness.sandbox.contract import Sandbox

_LOG = "event-log.ndjson"
_SET_ASIDE = "last-turn.ndjson"  # a turn's log, once a new bridge or a turn with no notes has followed it
_LOG_NAMES = (_LOG, _SET_ASIDE)
_FIRST_LINES = r"""cd {path} && for name in {names}; do printf '%s\n' "$(head -n 1 $name)"; done"""


class StateDirectory:
    """The files at `path`. One that is missing or damaged reads as empty."""

    def __init__(self, sandbox: Sandbox, path: str) -> None:
        self.path = path
        self.meta_path = f"{path}/bridge-meta.json"
        self._sandbox = sandbox
        self._quoted_log = shlex.quote(f"{path}/{_LOG}")
        # Beside the directory, whose files are the bridge's.
        self._conversation_path = f"{path}.id"
        self._variables_path = f"{path}.env-digest"

    async def name_conversation(self) -> str:
        """Give the conversation that is kept here a new, random name, and return it."""
        name = secrets.token_hex(8)
        await self._sandbox.write_bytes(self._conversation_path, name.encode())
        return name

    async def conversation(self) -> str | None:
        """The name of the conversation that is kept here, if it has one."""
        return await self._sandbox.read_text(self._conversation_path)

    async def note_variables(self, env: Mapping[str, str]) -> None:
        """Keep a salted digest of the session's variables, as the next bridge gets them."""
        salt = secrets.token_hex(16)
        await self._sandbox.write_text(self._variables_path, f"{salt} {_digest(salt, env)}")

    async def has_variables(self, env: Mapping[str, str]) -> bool:
        """Whether those are the variables that were last noted."""
        salt, _, digest = (await self._sandbox.read_text(self._variables_path) or "").partition(" ")
        return digest == _digest(salt, env)

    async def mark_starting(self, bridge_type: str) -> None:
        """Overwrite the meta file, so that an earlier bridge's is not taken for that of the next."""
        await self._sandbox.write_bytes(self.meta_path, codec.dumps({"type": bridge_type, "state": "starting"}))

    async def meta(self) -> JsonObject:
        """What the latest bridge says of itself: its type, port, state and pid."""
        return parse_object(await self._sandbox.read_bytes(self.meta_path))

    async def latest_start(self) -> JsonObject:
        """The `start` command of the latest turn, without its secrets."""
        return parse_object(await self._sandbox.read_bytes(f"{self.path}/start-config.json"))

    async def log_start(self) -> LogStart | None:
        """The first event of the latest turn that has notes."""
        found = await self._find_log()
        return found[1] if found else None

    async def lines_of(self, turn_id: str) -> AsyncIterator[list[bytes]] | None:
        """The whole lines of a turn's log, in batches, or None if a later turn has taken its place."""
        found = await self._find_log()
        if not found or found[1].turn.id != turn_id:
            return None
        pieces = await self._sandbox.read_stream(f"{self.path}/{found[0]}")
        return _whole_lines(pieces) if pieces else None

    async def _find_log(self) -> tuple[str, LogStart] | None:
        found = await self._sandbox.run(_FIRST_LINES.format(path=shlex.quote(self.path), names=" ".join(_LOG_NAMES)))
        for name, line in zip(_LOG_NAMES, found.stdout.split("\n"), strict=False):
            with suppress(ProtocolError):
                if line and (start := LogStart.of(parse_event(line.encode()))):
                    return name, start
        return None

    async def first_logged_seq(self) -> int:
        """The `seq` of the first event in the log, which holds only the latest turn, or 0."""
        found = await self._sandbox.run(f"head -n 1 {self._quoted_log}")
        seq = parse_object(found.stdout.encode()).get("seq")
        return seq if isinstance(seq, int) else 0

    async def finished_turn_set_aside(self) -> LogStart | None:
        """The first event of the latest turn that has notes, if it has finished and its log has been set aside."""
        name, start = await self._find_log() or (None, None)
        return start if name == _SET_ASIDE and await self.logged_finish_seq(_SET_ASIDE) else None

    async def logged_finish_seq(self, name: str = _LOG) -> int:
        """The `seq` of the `finish` in the log, or 0 if its turn has none (BX-08)."""
        path = shlex.quote(f"{self.path}/{name}")
        found = await self._sandbox.run(f"""grep -aE '"type": ?"finish"' {path} | tail -n 20""")
        for line in found.stdout.split("\n"):
            frame = parse_object(line.encode())
            seq = frame.get("seq")
            if frame.get("type") == "finish" and isinstance(seq, int):
                return seq
        return 0


def _digest(salt: str, env: Mapping[str, str]) -> str:
    return hashlib.sha256(ascii([salt, sorted(env.items())]).encode()).hexdigest()


async def _whole_lines(pieces: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    """A last line that was torn is left out (BX-08)."""
    rest = bytearray()
    async for piece in pieces:
        rest += piece
        if b"\n" in piece:
            *lines, last = bytes(rest).split(b"\n")
            rest = bytearray(last)
            yield lines
        elif len(rest) > limits.FRAME_BYTES:
            return

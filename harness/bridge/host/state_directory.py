"""A session's state directory in the sandbox, as the host reads it. `server/state_files.py` writes most of it."""

import hashlib
import secrets
import shlex
from collections.abc import Mapping

from harness._util import codec
from harness._util.json_values import JsonObject
from harness.bridge.host.process import parse_object
from harness.sandbox.contract import Sandbox


class StateDirectory:
    """The files at `path`. One that is missing or damaged reads as empty."""

    def __init__(self, sandbox: Sandbox, path: str) -> None:
        self.path = path
        self.meta_path = f"{path}/bridge-meta.json"
        self._sandbox = sandbox
        self._quoted_log = shlex.quote(f"{path}/event-log.ndjson")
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

    async def first_logged_seq(self) -> int:
        """The `seq` of the first event in the log, which holds only the latest turn, or 0."""
        found = await self._sandbox.run(f"head -n 1 {self._quoted_log}")
        seq = parse_object(found.stdout.encode()).get("seq")
        return seq if isinstance(seq, int) else 0

    async def logged_finish_seq(self) -> int:
        """The `seq` of the `finish` in the log, or 0 if its turn has none (BX-08)."""
        found = await self._sandbox.run(f"""grep -aE '"type": ?"finish"' {self._quoted_log} | tail -n 20""")
        for line in found.stdout.split("\n"):
            frame = parse_object(line.encode())
            seq = frame.get("seq")
            if frame.get("type") == "finish" and isinstance(seq, int):
                return seq
        return 0


def _digest(salt: str, env: Mapping[str, str]) -> str:
    return hashlib.sha256(ascii([salt, sorted(env.items())]).encode()).hexdigest()

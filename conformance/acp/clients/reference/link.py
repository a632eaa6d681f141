"""JSON-RPC to an agent's process, on threads."""

import json
import os
import subprocess
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from typing import Any

from conformance.acp.clients.reference.faults import has_fault

Message = dict[str, Any]


class AgentError(Exception):
    """The agent has refused a request, or cannot be used. `code` is None unless it refused."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class AgentGoneError(AgentError):
    """The agent has exited."""


class AgentLink:
    """Starts the agent, and hands its requests and notifications to `on_call`, in order. `on_exit` comes last."""

    def __init__(self, executable: str, on_call: Callable[[Message], None], on_exit: Callable[[], None]) -> None:
        self._process = subprocess.Popen([executable], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._ids = count()
        self._asked: dict[int, SimpleQueue[Message | None]] = {}
        self._writing = threading.RLock()
        threading.Thread(target=self._read, args=(on_call, on_exit), daemon=True).start()

    def write(self, line: bytes) -> None:
        """Send a line as it is."""
        assert self._process.stdin
        with self._writing, suppress(BrokenPipeError, ValueError):
            self._process.stdin.write(line + b"\n")
            self._process.stdin.flush()

    def send(self, **message: Any) -> None:
        """Send a message with these members."""
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def start(self, method: str, params: Message) -> Callable[[], Message]:
        """Send a request, and return a function that waits for its result or raises `AgentError`."""
        id = next(self._ids)
        answers = self._asked[id] = SimpleQueue()
        self.send(id=id, method=method, params=params)
        if method == "session/new" and has_fault("rpc.request-id"):
            self.send(id=id, method=method, params=params)

        def result() -> Message:
            answer = answers.get()
            if answer is None:
                raise AgentGoneError("the agent has exited")
            if "error" in answer:
                raise AgentError(answer["error"]["message"], answer["error"]["code"])
            return answer["result"] or {}

        return result

    def call(self, method: str, **params: Any) -> Message:
        """Send a request, and wait for its result."""
        return self.start(method, params)()

    def close(self) -> None:
        """Close the agent's input, and kill it if it does not then exit."""
        assert self._process.stdin
        with self._writing, suppress(BrokenPipeError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()

    def _read(self, on_call: Callable[[Message], None], on_exit: Callable[[], None]) -> None:
        assert self._process.stdout
        try:
            for line in self._process.stdout:
                message = json.loads(line[:65536] if has_fault("turn.updates:long-line") else line)
                if "method" in message:
                    on_call(message)
                elif message.get("id") in self._asked:
                    self._asked.pop(message["id"]).put(message)
        except Exception:
            traceback.print_exc()
            os._exit(1)
        for answers in list(self._asked.values()):
            answers.put(None)
        on_exit()

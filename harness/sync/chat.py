"""`ChatService`, for a web framework with no `async`."""

from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Any, Self, cast

from harness._util.blocking import Blocking, blocking, like
from harness.agent.agent import HarnessAgent
from harness.chat import service
from harness.sync.agent import Session


class ChatService(Blocking[service.ChatService]):
    """Serves `useChat`: `harness.ChatService` with no `await`. Use it with `with`, or end it with `close`."""

    agent: HarnessAgent[Any]

    messages = blocking(service.ChatService.messages)
    abort = blocking(service.ChatService.abort)
    delete = blocking(service.ChatService.delete)
    close = blocking(service.ChatService.aclose)

    @like(service.ChatService.__init__)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(service.ChatService(*args, **kwargs))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._leave("aclose")

    @like(service.ChatService.send)
    def send(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return cast("Iterator[bytes]", self._call("send", *args, **kwargs))

    @like(service.ChatService.resume)
    def resume(self, *args: Any, **kwargs: Any) -> Iterator[bytes] | None:
        return cast("Iterator[bytes] | None", self._call("resume", *args, **kwargs))

    @contextmanager
    def session(self, chat_id: str) -> Iterator[Session[Any]]:
        """Open the session of `chat_id` for a `with` block. Raises `SessionStateError` if there is no such chat."""
        loop = self.loop
        stack = AsyncExitStack()
        try:
            yield Session(loop.run(lambda: stack.enter_async_context(self.async_object.session(chat_id))), loop)
        finally:
            if not loop.is_gone:
                loop.run(stack.aclose)

"""`ChatService`: what each request of `useChat` does, in whichever worker it arrives."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypeVar

from harness._util.asyncs import uninterrupted
from harness._util.json_values import JsonObject
from harness._util.user_functions import call_back
from harness.agent.agent import HarnessAgent
from harness.agent.session import Session
from harness.agent.ui import from_ui_messages
from harness.chat.open_chat import OpenChat
from harness.chat.records import ChatRecord, ChatRecords
from harness.chat.store import ChatStore
from harness.errors import HarnessError, SandboxError, SessionStateError, SettingsError, TurnError
from harness.sandbox.contract import SandboxProvider

T = TypeVar("T")
Variables = Mapping[str, str]


class ChatService:
    """Serves `useChat` with one session for each chat. Every worker makes its own, on the same store.

    A turn goes on when its client leaves or its worker dies, and any worker can show it, answer it or end it. The
    service knows no users: check that the caller may use a chat before you pass its id. Use it with `async with`.

    Args:
        agent: The agent, with a sandbox provider whose sandboxes every worker can reach.
        store: Where the chats are kept, such as `SqliteChatStore("chats.db")`.
        env: A function, sync or async, from a chat's id to the `env` of its session. It is called for each request.

    Attributes:
        agent: As given.
    """

    def __init__(
        self,
        agent: HarnessAgent[Any],
        store: ChatStore,
        *,
        env: Callable[[str], Variables | Awaitable[Variables]] | None = None,
    ) -> None:
        self.agent = agent
        self._records = ChatRecords(store)
        self._env = env
        self._tasks: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def send(self, chat_id: str, messages: Sequence[Mapping[str, Any]]) -> AsyncIterator[bytes]:
        """Answer a `POST`: start a turn, or continue the paused one. A new chat gets a session.

        Args:
            chat_id: The request's `id`.
            messages: The request's `messages`. The last is the user's, or has the answers to a pause.

        Returns:
            The body of a response with `UI_MESSAGE_STREAM_HEADERS`. It ends when the turn ends or pauses.

        Raises:
            SettingsError: The messages are not valid.
            SessionStateError: A turn is unfinished, or the answers were given before or fit no pause.
            HarnessError: Another subclass, if the sandbox or the runtime fails, or the prompt cannot be taken.
        """
        prompt = from_ui_messages(messages)
        is_answer = prompt[-1]["role"] == "tool"

        async def start() -> AsyncIterator[bytes]:
            chat = await (self._open(chat_id) if is_answer else self._open_or_create(chat_id))
            try:
                await chat.session.start(prompt)
                await chat.save([dict(message) for message in messages])
            except BaseException:
                await chat.close()
                raise
            return self._respond(chat, after_pause=is_answer)

        return await asyncio.shield(self._in_background(start()))  # a client that leaves now must not cut it in half

    async def resume(self, chat_id: str) -> AsyncIterator[bytes] | None:
        """Answer the `GET` of a resumed stream: the latest turn from its start, also if it has ended meanwhile.

        It has the same message id each time, so the client puts it in the place of what it had of that turn.

        Args:
            chat_id: The chat.

        Returns:
            The body of a response with `UI_MESSAGE_STREAM_HEADERS`, or None for a 204 if nothing was said in the chat.

        Raises:
            HarnessError: The session cannot be resumed.
        """
        record = await self._records.find(chat_id)
        if not record:
            return None
        return self._respond(await self._resume(chat_id, record), after_pause=False)

    async def messages(self, chat_id: str) -> list[JsonObject]:
        """The messages that the client of `chat_id` last sent, for a page to start from. `resume` gives the rest."""
        record = await self._records.find(chat_id)
        return record.messages if record else []

    async def abort(self, chat_id: str) -> None:
        """End the unfinished turn of `chat_id`, if there is one. A client that only stops reading does not.

        Raises:
            SessionStateError: There is no such chat.
            HarnessError: Another subclass, if the turn cannot be reached.
        """
        async with self.session(chat_id) as session:
            if not session.has_unfinished_turn():
                return
            stream = await session.continue_stream()  # takes the turn over, and unread it runs no host tool
            session.abort()
            with suppress(TurnError):
                await stream.result()  # raises if it could not
            with suppress(HarnessError):
                await session.watch().wait()

    async def delete(self, chat_id: str) -> None:
        """Delete the chat `chat_id` with its sandbox, if there is one.

        Raises:
            HarnessError: The sandbox cannot be reached, or another request has taken it over. The chat is then kept.
        """
        record = await self._records.find(chat_id)
        if record and self.agent.sandbox:
            await _destroy(self.agent.sandbox, record.session_id)
            await self._records.change(chat_id, record.session_id, lambda _: None)

    @asynccontextmanager
    async def session(self, chat_id: str) -> AsyncIterator[Session[Any]]:
        """Open the session of `chat_id` for an `async with` block, as to read its files or take a patch.

        Raises:
            SessionStateError: There is no such chat.
        """
        chat = await self._open(chat_id)
        try:
            yield chat.session
        finally:
            await chat.close()

    async def aclose(self) -> None:
        """Let go of the sessions that this worker has open. Their turns go on, for another worker to take up."""
        while tasks := list(self._tasks):
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _respond(self, chat: OpenChat, *, after_pause: bool) -> AsyncIterator[bytes]:
        events = chat.response(chat.session.watch(after_pause=after_pause).to_ui_message_sse())
        self._in_background(chat.attend())
        return events

    def _in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _open(self, chat_id: str) -> OpenChat:
        record = await self._records.find(chat_id)
        if not record:
            raise SessionStateError(f"There is no chat {chat_id!r}")
        return await self._resume(chat_id, record)

    async def _open_or_create(self, chat_id: str) -> OpenChat:
        if not isinstance(chat_id, str) or not chat_id:
            raise SettingsError("A chat's id must be a string that is not empty")
        if record := await self._records.find(chat_id):
            return await self._resume(chat_id, record)
        session = await self._create_session(chat_id)
        is_added = False
        try:
            state = (await session.checkpoint()).model_dump_json()
            is_added = await self._records.add(chat_id, ChatRecord(session_id=session.id, state=state))
        finally:
            if not is_added:
                await uninterrupted(session.destroy())
        if not is_added:
            raise SessionStateError(f"Another request has just started the chat {chat_id!r}")
        return OpenChat(chat_id, session, state, self._records)

    async def _resume(self, chat_id: str, record: ChatRecord) -> OpenChat:
        session = await self._create_session(chat_id, session_id=record.session_id, resume_from=record.state)
        return OpenChat(chat_id, session, record.state, self._records)

    async def _create_session(self, chat_id: str, **saved: Any) -> Session[Any]:
        env = await call_back(self._env, chat_id) if self._env else None
        # The async method, also of a synchronous agent.
        return await HarnessAgent.create_session(self.agent, env=env, **saved)


async def _destroy(provider: SandboxProvider, session_id: str) -> None:
    """It needs neither the runtime nor the worker that holds the sandbox."""
    try:
        sandbox = await provider.resume_session(session_id)
    except SandboxError:
        if await provider.incarnation_of(session_id):
            raise
        return
    try:
        await sandbox.hold()
    finally:
        await sandbox.destroy()
    if await provider.incarnation_of(session_id):
        raise SessionStateError("Another request took the chat over while it was being deleted. Delete it again.")

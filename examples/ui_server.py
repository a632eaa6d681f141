"""A backend for the AI SDK's `useChat`, offline: `python examples/ui_server.py [PORT]`.

It has no login, so it listens on loopback only. Let your front end's dev server pass /api/chat on to it.
"""

import asyncio
import signal
import sys
from contextlib import AsyncExitStack

from aiohttp import web

from harness import UI_MESSAGE_STREAM_HEADERS, HarnessAgent, HarnessError, Session, from_ui_messages
from harness.adapters import DeepAgents
from mock_sandbox import LocalSandbox, ScriptedModel, call_tool, say


def book_table(guests: int) -> str:
    """Book a table for tonight."""
    return f"Booked for {guests}."


def chat_app(agent: HarnessAgent, stack: AsyncExitStack) -> web.Application:
    sessions: dict[str, asyncio.Task[Session]] = {}

    async def chat(request: web.Request) -> web.StreamResponse:
        # Another site can make a browser post a form here, or aim a name of its own at this port.
        if request.content_type != "application/json" or request.url.host not in ("127.0.0.1", "localhost"):
            raise web.HTTPForbidden()
        body = await request.json()
        if body["id"] not in sessions:
            sessions[body["id"]] = asyncio.create_task(stack.enter_async_context(agent.create_session()))
        session = await asyncio.shield(sessions[body["id"]])
        try:
            stream = await session.stream(from_ui_messages(body["messages"]))
        except HarnessError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        async with stream:  # aborts the turn if the browser goes away
            response = web.StreamResponse(headers=UI_MESSAGE_STREAM_HEADERS)
            await response.prepare(request)
            async for event in stream.to_ui_message_sse():
                await response.write(event)
        return response

    app = web.Application()
    app.router.add_post("/api/chat", chat)
    return app


async def main(port: int) -> None:
    model = ScriptedModel(
        [call_tool("book_table", guests=2), say("Your table ", "is booked.")], otherwise=say("Enjoy.")
    )
    async with model, AsyncExitStack() as stack:
        agent = HarnessAgent(
            harness=DeepAgents(auth={"ANTHROPIC_BASE_URL": model.url}),
            sandbox=LocalSandbox(),
            tools=[book_table],
            tool_approval={"book_table": "user-approval"},
        )
        runner = web.AppRunner(chat_app(agent, stack), handler_cancellation=True)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", port).start()
        print(f"http://127.0.0.1:{runner.addresses[0][1]}/api/chat", flush=True)
        stopped = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        await stopped.wait()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 8000))

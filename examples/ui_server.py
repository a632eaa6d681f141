"""A backend for the AI SDK's `useChat` with two workers, offline: `python examples/ui_server.py [PORT]`.

It needs `pip install fastapi uvicorn`, and keeps its chats in ./chats.db. It has no login, so it listens on loopback
only. Let your front end's dev server pass /api/chat on to it. docs/web-service.md is the guide.
"""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import BaseModel

from harness import UI_MESSAGE_STREAM_HEADERS, ChatService, HarnessAgent, HarnessError, SqliteChatStore, http_error
from harness.adapters import DeepAgents
from mock_sandbox import LocalSandbox, ScriptedModel, call_tool, say


class ChatRequest(BaseModel):
    id: str
    messages: list[dict[str, Any]]


def chat_app(chats: ChatService) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with chats:
            yield

    app = FastAPI(lifespan=lifespan)
    # Another site can aim a name of its own at this port.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])

    @app.post("/api/chat")
    async def send(body: ChatRequest) -> Response:
        return StreamingResponse(await chats.send(body.id, body.messages), headers=UI_MESSAGE_STREAM_HEADERS)

    @app.get("/api/chat/{chat_id}/stream")
    async def resume(chat_id: str) -> Response:
        events = await chats.resume(chat_id)
        return StreamingResponse(events, headers=UI_MESSAGE_STREAM_HEADERS) if events else Response(status_code=204)

    @app.delete("/api/chat/{chat_id}/stream", status_code=204)
    async def abort(chat_id: str) -> None:
        await chats.abort(chat_id)

    @app.get("/api/chat/{chat_id}")
    async def messages(chat_id: str) -> list[dict[str, Any]]:
        return await chats.messages(chat_id)

    @app.delete("/api/chat/{chat_id}", status_code=204)
    async def delete(chat_id: str) -> None:
        await chats.delete(chat_id)

    @app.exception_handler(HarnessError)
    async def refuse(request: Request, error: HarnessError) -> Response:
        status, text = http_error(error)
        return PlainTextResponse(text, status)

    return app


def book_table(guests: int) -> str:
    """Book a table for tonight."""
    return f"Booked for {guests}."


def worker() -> FastAPI:
    agent = HarnessAgent(
        harness=DeepAgents(auth={"ANTHROPIC_BASE_URL": os.environ["MODEL_URL"]}),
        sandbox=LocalSandbox(),
        tools=[book_table],
        tool_approval={"book_table": "user-approval"},
    )
    return chat_app(ChatService(agent, SqliteChatStore("chats.db")))


if __name__ == "__main__":
    script = [call_tool("book_table", guests=2), say("Your table ", "is booked.")]
    with ScriptedModel(script, otherwise=say("Enjoy.")) as model:
        os.environ["MODEL_URL"] = model.url
        uvicorn.run("ui_server:worker", factory=True, workers=2, port=int(sys.argv[1]) if sys.argv[1:] else 8000)

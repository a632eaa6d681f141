"""One worker of the example service, with a test's agent: `python -P chat_worker.py FOLDER SOCKET`."""

import json
import os
import runpy
import signal
import sys
from pathlib import Path

import uvicorn

from harness import ChatService, HarnessAgent, SqliteChatStore, VercelSandbox
from harness.adapters import DeepAgents
from mock_sandbox import LocalSandbox

EXAMPLE = Path(__file__).parents[2] / "examples" / "ui_server.py"


def service_in(folder):
    """The folder has `settings.json`, and gets the database and a line in `calls` for each run of a host tool.

    While it has the file `fatal`, the tool `look_up` kills its worker.
    """
    settings = json.loads((folder / "settings.json").read_text())

    def look_up() -> str:
        """Look for a table."""
        done = note("look_up")
        if (folder / "fatal").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        return done

    def book_table() -> str:
        """Book it."""
        return note("book_table")

    def note(name):
        with (folder / "calls").open("a") as calls:
            print(name, file=calls)
        return f"{name} done"

    agent = HarnessAgent(
        harness=DeepAgents(auth={"ANTHROPIC_API_KEY": "sk-ant-dummy"}),
        sandbox=VercelSandbox(**settings["vercel"]) if "vercel" in settings else LocalSandbox(**settings["local"]),
        tools=[look_up, book_table],
        tool_approval={"book_table": "user-approval"},
    )
    return ChatService(agent, SqliteChatStore(folder / "chats.db"), env=lambda chat_id: {"CHAT": chat_id})


if __name__ == "__main__":
    app = runpy.run_path(EXAMPLE)["chat_app"](service_in(Path(sys.argv[1])))
    uvicorn.run(app, fd=int(sys.argv[2]), log_level="warning")

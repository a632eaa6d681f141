"""A bridge on the shared runtime whose prompt is a JSON list of things to do."""

import asyncio
import json
import os
import sys

from harness.bridge.server import Driver, serve

ENDING = {"finishReason": {"unified": "stop"}}
USAGE = {"inputTokens": {}, "outputTokens": {}}


class ScriptedDriver(Driver):
    fail_save = False

    async def run_turn(self, start, turn):
        for name, *arguments in json.loads(start["prompt"]):
            await getattr(self, name)(turn, *arguments)
        turn.emit({"type": "finish-step", **ENDING, "usage": USAGE})
        turn.emit({"type": "finish", **ENDING, "totalUsage": USAGE})

    async def save(self):
        if self.fail_save:
            raise OSError("disk is full")
        return {"saved": True}

    async def count(self, turn, total, width=0):
        turn.emit({"type": "text-start", "id": "t"})
        for number in range(total):
            turn.emit({"type": "text-delta", "id": "t", "delta": str(number).ljust(width)})
            if number % 100 == 0:
                await turn.drain()
                await asyncio.sleep(0)
        turn.emit({"type": "text-end", "id": "t"})

    async def emit(self, turn, frame):
        turn.emit(frame)

    async def tool(self, turn, call_id):
        call = {"toolCallId": call_id, "toolName": "lookup"}
        turn.emit({"type": "tool-call", **call, "input": "{}"})
        answer = await turn.tool_result(call_id)
        turn.emit({"type": "tool-result", **call, "result": answer.get("output")})

    async def steer(self, turn):
        message_id, text = await turn.user_messages.next()
        turn.user_messages.answer(message_id, None if text == "yes" else "not that")

    async def chatter(self, turn):
        print("printed  ")
        turn.debug("info", "scripted.inner", "noted", {"n": 1})
        turn.debug("trace", "scripted.inner", "too fine")
        turn.debug("info", "scriptedness", "elsewhere")
        await asyncio.sleep(0)

    async def environment(self, turn):
        turn.emit({"type": "raw", "rawValue": {"pid": os.getpid(), "names": list(os.environ)}})

    async def throw(self, turn):
        raise KeyError("thrown")

    async def throw_elsewhere(self, turn):
        asyncio.get_running_loop().call_soon(lambda: 1 / 0)
        await turn.tool_result("never")

    async def spoil_save(self, turn):
        self.fail_save = True

    async def die(self, turn):
        await asyncio.sleep(0.05)
        print("last words \x1b[2J", os.environ.get("SCRIPTED_KEY", ""), file=sys.stderr, flush=True)
        os._exit(7)


def main(argv):
    serve("scripted", argv[argv.index("--bridge-state-dir") + 1], ScriptedDriver())


if __name__ == "__main__":
    main(sys.argv[1:])

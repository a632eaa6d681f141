import aiohttp

from mock_sandbox import ScriptedModel, reply, shell

TOOLS = [{"name": "bash", "input_schema": {"type": "object", "properties": {"command": {"type": "string"}}}}]
TWICE = reply(shell("ls"), shell("ls"))


def conversation(prompt):
    return [{"role": "user", "content": prompt}]


async def go_on(model, messages, output="a.txt", **more):
    """Add the model's answer and the results of its calls to `messages`, and return the ids in that answer."""
    body = {"model": "m", "max_tokens": 9, "messages": messages, "tools": TOOLS} | more
    async with aiohttp.request("POST", f"{model.url}/v1/messages", json=body) as response:
        answer = await response.json()
    calls = [block["id"] for block in answer["content"] if block["type"] == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": id, "content": output} for id in calls]
    messages += [{"role": "assistant", "content": answer["content"]}, {"role": "user", "content": results}]
    return [answer["id"], *calls]


async def test_ids_do_not_depend_on_folders_or_on_what_tools_print():
    async def run(folder):
        messages = conversation(f"The time is {hash(folder)}.\nLook in {folder}.")
        async with ScriptedModel(otherwise=shell(f"ls {folder}")) as model:
            return [await go_on(model, messages, output=folder, system=f"You are in {folder}.") for _ in range(3)]

    assert await run("/tmp/a") == await run("/tmp/b")


async def test_ids_do_not_depend_on_other_requests():
    async def run(order):
        sessions = {name: conversation(f"I am {name}.") for name in "ab"}
        ids = {name: [] for name in sessions}
        async with ScriptedModel(otherwise=TWICE) as model:
            for name in order:
                if name in sessions:
                    ids[name] += await go_on(model, sessions[name])
                else:
                    await go_on(model, conversation("Generate a title for this chat."), tools=[])
        return ids

    ids = await run("aabb")
    assert ids == await run("-ba-ba")
    assert len({*ids["a"], *ids["b"]}) == 12


async def test_ids_stay_unique_with_a_new_server_and_a_history_that_is_cut_short():
    messages, ids = conversation("Go."), []
    for _ in range(5):
        async with ScriptedModel([TWICE]) as model:
            ids += await go_on(model, messages)
        del messages[1:-2]
    assert len(set(ids)) == 15

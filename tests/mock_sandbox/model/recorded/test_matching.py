import asyncio
import json
from datetime import UTC, datetime, timedelta, timezone

import pytest
from aiohttp import web

from mock_sandbox import CassetteMismatchError, RecordedModel, say
from tests.support.cassettes import DOCKER, PROCESS, ask, post, recording, request, upstream_with, with_result

ONE, TWO, THREE = (f"{digit * 8}-aaaa-4bbb-8ccc-dddddddddddd" for digit in "123")
HOME = PROCESS.replace("work/deepagents-UfjGIw9Ybw1QOBQ3", "home")
NOW = datetime.now(UTC)
THEN = NOW - timedelta(days=40, hours=5)
EARLIER = NOW - timedelta(hours=2, minutes=7)
GIT = "This is the git status at the start of it.\n\nStatus:\n{}\n\nRecent commits:\n{}\n\nBe {}."
LISTING = "total {0}\ndrwx{1}--- {0} {2} {2} 4096 Jan  4 14:5{0} .\n-rw-r--r-- 1 {2} {2}    {3} Jan  4 14:5{0} a.txt"


def tool(name="lookup", kind="integer"):
    return {"name": name, "input_schema": {"type": "object", "properties": {"order": {"type": kind}}}}


def system(text):
    return request("Go.", system=text)


async def replayed(cassette, recorded, live, answer="Done.", **settings):
    """Record one request, as if 40 days ago, and send another in its place."""
    async with recording(cassette, say(answer)) as model:
        assert await ask(model, recorded) == answer
    cassette.write_text(json.dumps(json.loads(cassette.read_text()) | {"days": [f"{THEN:%F}"]}))
    async with RecordedModel(cassette, **settings) as model:
        return await ask(model, live)


# How a request says it, then the recorded and the live value.
MAPPED = {
    "work-dir": (system, "Be in {}.", DOCKER, PROCESS),
    "macos": (system, "Be in {}.", DOCKER, PROCESS.replace("/var/lib/me", "/Users/me/Library/Application Support")),
    "stated-dir": (system, "<cwd>{}</cwd>", "/srv/app", DOCKER),
    "own-session-id": (system, "The working directory is {}.", "/workspace/deepagents-a", "/workspace/deepagents-b"),
    "home": (with_result, "{}/.cache", "/home/sandbox", HOME),
    "memory": (system, "/home/sandbox/.claude/projects/{}/memory", "-workspace-a", "-workspace-b"),
    "date": (system, "Today is {}.", f"{THEN:%F}", f"{NOW:%F}"),
    "long-date": (system, "Today is {}.", f"{THEN:%A, %B %d, %Y}", f"{NOW:%A, %B %d, %Y}"),
    "date-command": (with_result, "{}", f"{THEN:%a %b %e %T UTC %Y}", f"{NOW:%a %b %e %T UTC %Y}"),
    "http-date": (with_result, "Date: {}", f"{THEN:%a, %d %b %Y %T GMT}", f"{NOW:%a, %d %b %Y %T GMT}"),
    "timestamp": (with_result, '{{"at": "{}"}}', THEN.isoformat(), NOW.isoformat()),
    "epoch": (with_result, "at {}", f"{THEN.timestamp():.0f}", f"{NOW.timestamp():.0f}"),
    "clock-in-a-prompt": (request, "It is {}.", f"{THEN:%F %R}", f"{NOW:%F %R}"),
    "other-zone": (with_result, "{}", THEN.isoformat(), NOW.astimezone(timezone(timedelta(hours=-7))).isoformat()),
    "uuid": (with_result, "Ticket {}", ONE, TWO),
    "agents-session": (system, "Use /tmp/claude-0/-workspace/{}/scratchpad", ONE, TWO),
    "agents-state": (system, "Use /home/sandbox/.gemini/tmp/a/{}/plans", ONE, TWO),
    "summary": (
        request,
        "See /conversation_history/session_{}.md",
        ONE.replace("-", ""),
        TWO.replace("-", ""),
    ),
    "bridge-state": (with_result, "/workspace/.agent-runs/{}/bridge", "DcvnSPnZR3xbD9wp", "17SG57kBma0JPybr"),
    "long-output": (with_result, "See artifacts/command_output/{}.txt", "0a1b2c3d4e5f", "f5e4d3c2b1a0"),
    "background-task": (with_result, "Command running in background with ID: {}.", "bq3x81kzp", "bwkdoeirt"),
    "mktemp": (with_result, "/tmp/tmp.{}/a", "Ab3dEf9hIj", "Zz3dEf9hQq"),
    "tempfile": (with_result, "/tmp/tmp{}.py", "ab3_ef9h", "zz3def9h"),
    "tmp-path": (with_result, "/tmp/pytest-of-{}/test_a0", "root/pytest-0", "sandbox/pytest-3"),
    "uuid-hex": (with_result, "job_{}", ONE.replace("-", ""), TWO.replace("-", "")),
    "commit": (with_result, "[main (root-commit) {}] x", "71cb8b7", "9000041"),
    "oneline-log": (with_result, "{} Fix it", "71cb8b7", "9000041"),
    "shell-session": (with_result, "Process running with session ID {}", "4711", "52"),
    "duration": (with_result, "3 passed in {}", "0.12s", "10.50s"),
    "wall-time": (with_result, "Wall time: {}", "0.0247 seconds", "0 seconds"),
}


@pytest.mark.parametrize(("build", "text", "old", "new"), MAPPED.values(), ids=MAPPED)
async def test_what_differs_between_runs_is_mapped_in_the_request_and_the_reply(cassette, build, text, old, new):
    old, new = text.format(old), text.format(new)
    assert await replayed(cassette, build(old), build(new), answer=old) == new


SAME = {
    "os": (system(" - OS Version: Linux 6\n - Shell: zsh"), system(" - OS Version: Darwin 25\n - Shell: bash")),
    "git": (system(GIT.format("(clean)", "a One", "kind")), system(GIT.format("M a\n?? b", "b Two\na One", "kind"))),
    "ls": (with_result(LISTING.format(4, "r-x", "sandbox", 4)), with_result(LISTING.format(8, "---", "root", 4))),
    "claude-advice": (system("A\n- IMPORTANT: Avoid using this tool to run `cat`.\n- B"), system("A\n- B")),
    "chunk": (with_result("Chunk ID: f8257b\nok"), with_result("Chunk ID: 333762\nok")),
    "address": (with_result("<Cart object at 0x7f3a2c1b9d90>"), with_result("<Cart object at 0x7f11aa1b9e50>")),
    "metadata": (request("Go.", metadata={"user_id": "a"}), request("Go.", metadata={"user_id": "b"})),
    "cache": (request("Go."), request([{"type": "text", "text": "Go.", "cache_control": {"type": "ephemeral"}}])),
    "number": (request("Go.", temperature=1.0), request("Go.", temperature=1)),
    "tool-order": (request("Go.", tools=[tool("a"), tool("b")]), request("Go.", tools=[tool("b"), tool("a")])),
    "key-order": (request("Go.", tools=[tool()]), request("Go.", tools=[dict(reversed(tool().items()))])),
}


@pytest.mark.parametrize(("recorded", "live"), SAME.values(), ids=SAME)
async def test_what_says_nothing_about_the_program_is_ignored(cassette, recorded, live):
    assert await replayed(cassette, recorded, live) == "Done."


CHANGED = {
    "prompt": (request("Fix a."), request("Fix b."), "At messages.0.content:\n- Fix a.\n+ Fix b."),
    "instruction": (system("One.\nTwo.\nEnd."), system("One.\nToo.\nEnd."), "At system:\n  One.\n- Two.\n+ Too."),
    "new-instruction": (request("Go."), system("New."), 'At system:\n+ "New."'),
    "schema": (
        request("Go.", tools=[tool()]),
        request("Go.", tools=[tool(kind="string")]),
        "At tools.lookup.input_schema.properties.order.type:\n- integer\n+ string",
    ),
    "result": (with_result("7"), with_result("8"), "At messages.2.content.0.content:\n- 7\n+ 8"),
    "model": (request("Go."), request("Go.", model="n"), "At model:\n- m\n+ n"),
    "longer": (request("Go."), request("Go.", "Yes.", "On."), '+ {"content":"Yes.","role":"assistant"}'),
    "file": (request(f"{DOCKER}/a"), request(f"{PROCESS}/b"), "- ‹work dir›/a\n+ ‹work dir›/b"),
    "other-folder": (request("/home/ann/a"), request("/home/bob/a"), "- /home/ann/a\n+ /home/bob/a"),
    "fixed-date": (request("Book 2021-03-01"), request("Book 2021-03-02"), "- 2021-03-01\n+ 2021-03-02"),
    "stale-date": (request(f"On {THEN:%F}"), request("On 2021-03-02"), "+ 2021-03-02"),
    "checksum": (with_result("ab" * 16 + "  a"), with_result("cd" * 16 + "  a"), "+ " + "cd" * 16),
    "big-number": (with_result("1234567 rows"), with_result("1234568 rows"), "- 1234567\n+ 1234568"),
    "phone": (with_result("1212555012"), with_result("1212555013"), "+ 1212555013"),
    "asked-duration": (request("End in 1.5s"), request("End in 2.5s"), "- 1.5s\n+ 2.5s"),
    "setting-in-a-file": (with_result("timeout = 30s"), with_result("timeout = 60s"), "+ timeout = 60s"),
    "id-splits": (with_result(f"{ONE} {ONE}"), with_result(f"{TWO} {THREE}"), f"- {ONE}\n+ {THREE}"),
    "ids-merge": (with_result(f"{ONE} {TWO}"), with_result(f"{THREE} {THREE}"), f"- {TWO}\n+ {THREE}"),
    "models-id": (request("Go.", ONE, "On."), request("Go.", TWO, "On."), f"- {ONE}\n+ {TWO}"),
    "size": (with_result(LISTING.format(4, "---", "a", 4)), with_result(LISTING.format(4, "---", "a", 5)), "5  a.txt"),
    "after-git": (system(GIT.format("", "a", "kind")), system(GIT.format("", "a", "rude")), "+ Be rude."),
    "escape": (request("a"), request("\x1b[2J"), "[2J"),
    "long-line": (request("x" * 9000 + "a"), request("x" * 9000 + "b"), "+ …" + "x" * 60 + "b"),
}


@pytest.mark.parametrize(("recorded", "live", "ending"), CHANGED.values(), ids=CHANGED)
async def test_a_real_change_raises_with_a_short_diff(cassette, recorded, live, ending):
    with pytest.raises(CassetteMismatchError) as raised:
        await replayed(cassette, recorded, live)
    message = str(raised.value)
    assert message.endswith(ending) and str(cassette) in message
    assert len(message) < 500 and "\x1b" not in message


# Each looks like something that changes by itself.
LOOKALIKES = {
    "uuid-in-a-prompt": (request, "Refund {}", ONE, TWO),
    "uuid-in-an-instruction": (system, "GET /tenants/{}", ONE, TWO),
    "commit-in-a-prompt": (request, "Revert commit {}", "a1" * 20, "b2" * 20),
    "order-of-uuids": (with_result, "{}", f"{ONE} {TWO}", f"{TWO} {ONE}"),
    "time-in-a-prompt": (request, "Book {}", f"{THEN:%F %R}", f"{EARLIER:%F %R}+00:00"),
    "time-in-a-result": (with_result, "Departs {}", THEN.isoformat(), EARLIER.isoformat()),
    "number-like-a-time": (with_result, "Balance {}", f"{THEN.timestamp():.0f}", f"{EARLIER.timestamp():.0f}"),
    "task-number": (with_result, '{{"task_id": {}}}', "41", "42"),
    "user-id": (with_result, "Made a user with ID {}", "alexandra", "christian"),
    "task-file": (with_result, "/tasks/{}.output", "build", "test"),
    "in-brackets": (with_result, "[total {}]", "1234567", "7654321"),
    "after-commit": (with_result, "Will commit {} rows", "1000000", "2000000"),
    "checksum-like-a-uuid": (with_result, "{}  a", "ab" * 16, ONE.replace("-", "")),
    "lifetime": (with_result, "max_lifetime = {}", "1.5s", "2.5s"),
    "set-time": (with_result, "Cooking time: {}", "30s", "90s"),
    "platform": (system, "Build it.\nPlatform: {}", "iOS", "Android"),
    "os-version": (request, "It crashes.\nOS Version: {}", "17.1", "18.0"),
    "login-shell": (with_result, "Shell: {}", "/bin/bash", "/bin/nologin"),
    "time-zone": (with_result, "<user><timezone>{}</timezone></user>", "UTC", "CET"),
    "chunk-number": (with_result, "Chunk ID: {}", "4", "9"),
    "folders-mode": (with_result, "drwx{} 2 a a 4096 Jan  4 14:50 keys", "------", "rwxrwx"),
    "model-name": (with_result, "models/claude-{}", "3/opus", "4/haiku"),
}


@pytest.mark.parametrize(("build", "text", "old", "new"), LOOKALIKES.values(), ids=LOOKALIKES)
async def test_a_change_that_only_looks_like_noise_raises(cassette, build, text, old, new):
    with pytest.raises(CassetteMismatchError, match=r"\n- .*\n\+ "):
        await replayed(cassette, build(text.format(old)), build(text.format(new)))


async def test_what_a_tool_made_is_mapped_in_the_prompt_of_a_subagent_or_a_summary(cassette):
    async def run(model, made):
        await ask(model, with_result(made))
        return await ask(model, request(f"Look at this: {made}"))

    async with recording(cassette, say("Go on."), say(ONE)) as model:
        await run(model, f"{ONE} passed in 0.1s")
    async with RecordedModel(cassette) as model:
        assert await run(model, f"{TWO} passed in 0.2s") == TWO


async def test_a_background_task_is_called_by_its_new_id(cassette):
    old, new = (with_result(f"Process running with session ID {number}") for number in (4711, 52))
    assert await replayed(cassette, old, new, '{"session_id": 4711}') == '{"session_id": 52}'


async def test_sessions_whose_prompts_differ_only_in_an_id_each_get_their_own_reply(cassette):
    async with recording(cassette, say("Paid."), say("Unpaid.")) as model:
        for order in (ONE, TWO):
            await ask(model, request(order))
    async with RecordedModel(cassette) as model:
        assert [await ask(model, request(order)) for order in (TWO, ONE)] == ["Unpaid.", "Paid."]


async def test_a_fixed_date_that_was_the_day_of_the_recording_stays_as_it_is(cassette):
    recorded, live = (request(f"Book {THEN:%F}.", system=f"Today is {day:%F}.") for day in (THEN, NOW))
    assert await replayed(cassette, recorded, live, f"Booked {THEN:%F}.") == f"Booked {THEN:%F}."


async def test_folders_that_the_model_guessed_from_its_work_dir_are_mapped(cassette):
    answer = await replayed(cassette, system(DOCKER), system(PROCESS), "ls /workspace /home/sandbox /workspaces")
    assert answer == f"ls {PROCESS.rpartition('/')[0]} {HOME} /workspaces"


async def test_a_work_dir_that_no_prompt_names_can_be_given(cassette):
    async with recording(cassette, say("cat /srv/a/x /srv/ab"), work_dir="/srv/a") as model:
        await ask(model, request("Go."))
    async with RecordedModel(cassette) as model:
        model.work_dir = "/srv/b"
        assert await ask(model, request("Go.")) == "cat /srv/b/x /srv/ab"


async def test_the_user_names_more_to_ignore(cassette):
    recorded = request("Order A-17, try 1.", temperature=0, tools=[tool()])
    live = request("Order A-942.", temperature=1, tools=[tool(kind="string")])
    fields = ["temperature", "tools.lookup.input_schema"]
    assert await replayed(cassette, recorded, live, ignore=[r"A-(\d+)", r", try \d"], ignore_fields=fields) == "Done."
    assert await replayed(cassette, request("A-17"), request("A-9"), "Is A-17.", ignore=r"A-\d+") == "Is A-9."
    with pytest.raises(CassetteMismatchError):
        await replayed(cassette, request("A-17 A"), request("A-9 d"), ignore=r"A-\d+")


async def test_a_mapped_id_comes_back_in_the_conversation(cassette):
    def turns(commit):
        first = with_result(f"[main {commit}] x")
        later = request("", f"git show {commit}", "On.")["messages"][1:]
        return first, first | {"messages": first["messages"] + later}

    async with recording(cassette, say("git show 71cb8b7"), say("Done.")) as model:
        for body in turns("71cb8b7"):
            await ask(model, body)
    async with RecordedModel(cassette) as model:
        assert [await ask(model, body) for body in turns("9fa0041")] == ["git show 9fa0041", "Done."]


async def test_conversations_replay_in_any_order(cassette):
    async def converse(model, name):
        first = await ask(model, request(name))
        return first, await ask(model, request(name, first, "More."))

    async with recording(cassette, *(say(f"Reply {number}") for number in range(6))) as model:
        recorded = [await converse(model, name) for name in "abc"]
    async with RecordedModel(cassette) as model:
        assert await asyncio.gather(*(converse(model, name) for name in "cba")) == recorded[::-1]


async def test_identical_sessions_each_follow_one_recorded_conversation_in_their_own_folder(cassette):
    async def converse(model, folder):
        first = await ask(model, request("Go.", system=folder))
        return first, await ask(model, request("Go.", first, "More.", system=folder))

    other = DOCKER[:-1] + "x"
    async with recording(cassette, say(ONE), say(f"one {DOCKER}"), say(TWO), say(f"two {other}")) as model:
        await converse(model, DOCKER)
        await converse(model, other)
    async with RecordedModel(cassette) as model:
        assert [await ask(model, request("Go.", system=folder)) for folder in (other, PROCESS)] == [ONE, TWO]
        assert await ask(model, request("Go.", TWO, "More.", system=PROCESS)) == f"two {PROCESS}"
        assert await ask(model, request("Go.", ONE, "More.", system=other)) == f"one {other}"


async def test_results_of_parallel_tools_may_come_in_any_order(cassette):
    def chat(order):
        calls = [{"id": name, "type": "function", "function": {"name": "f", "arguments": "{}"}} for name in "ab"]
        results = [{"role": "tool", "tool_call_id": name, "content": name} for name in order]
        messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "tool_calls": calls}, *results]
        return {"model": "m", "messages": messages}

    async with recording(cassette, say("Done.")) as model:
        _, recorded = await post(model, chat("ab"), "/v1/chat/completions")
    async with RecordedModel(cassette) as model:
        assert await post(model, chat("ba"), "/v1/chat/completions") == (200, recorded)


async def test_a_conversation_that_the_server_keeps_is_mapped_throughout(cassette):
    async def answer(http):
        follows = "previous_response_id" in await http.json()
        return web.json_response({"id": "resp_2", "said": DOCKER} if follows else {"id": "resp_1"})

    async def converse(model, folder):
        await post(model, {"model": "m", "input": folder}, "/v1/responses")
        _, text = await post(model, {"model": "m", "input": "On.", "previous_response_id": "resp_1"}, "/v1/responses")
        return json.loads(text)["said"]

    async with upstream_with(answer) as url, RecordedModel(cassette, record_from=url) as model:
        await converse(model, DOCKER)
    async with RecordedModel(cassette) as model:
        assert await converse(model, PROCESS) == PROCESS


async def test_an_unused_reply_raises(cassette):
    async with recording(cassette, say("1"), say("2")) as model:
        await ask(model, request("One."))
        await ask(model, request("One.", "1", "Two."))
    with pytest.raises(CassetteMismatchError, match=r"(?s)never asked for 1 of the 2 .*exchange 2.*Two\."):
        async with RecordedModel(cassette) as model:
            await ask(model, request("One."))


async def test_a_reply_is_given_once(cassette):
    async with recording(cassette, say("1")) as model:
        await ask(model, request("One."))
    with pytest.raises(CassetteMismatchError, match="sent more often"):
        async with RecordedModel(cassette) as model:
            assert [await ask(model, request("One.")) for _ in range(2)] == ["1", 400]


async def test_a_title_may_be_asked_for_in_one_run_only_but_may_not_change(cassette):
    def title(topic):
        return request(topic, system="Generate a title for this conversation.")

    async with recording(cassette, say("1")) as model:
        await ask(model, request("One."))
    async with RecordedModel(cassette) as model:
        assert [await ask(model, body) for body in (title("Tea"), request("One."))] == [400, "1"]
    async with recording(cassette, say("1")) as model:
        await asyncio.gather(ask(model, title("Tea")), ask(model, request("One.")))
    async with RecordedModel(cassette) as model:
        await ask(model, request("One."))
    with pytest.raises(CassetteMismatchError, match=r"- Tea\n\+ Rum"):
        async with RecordedModel(cassette) as model:
            await asyncio.gather(ask(model, title("Rum")), ask(model, request("One.")))

import asyncio
import gzip
import json
import logging

import aiohttp
import anthropic
import pytest
from aiohttp import web

from harness.adapters.acp.profile import DUMMY_KEY
from mock_sandbox import (
    CassetteError,
    CassetteMismatchError,
    RecordedModel,
    ScriptedModel,
    drop,
    fail,
    hold,
    reply,
    say,
)
from mock_sandbox.model.recorded import player
from mock_sandbox.model.recorded.upstream import upstream_url
from tests.support.cassettes import ask, post, recording, request, upstream_with, with_result

KEY = "9Zq7-plain-Key-with-no-known-prefix"


async def read_until(response, text):
    seen = b""
    while text not in seen:
        seen += await response.content.readuntil(b"\n\n")
    return seen


@pytest.fixture
async def client():
    async with aiohttp.ClientSession() as client:
        yield client


@pytest.fixture
async def old(cassette):
    async with recording(cassette, say("Old.")) as model:
        await ask(model, request("Go."))
    return cassette.read_bytes()


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"x-api-key": KEY}},
        {"headers": {"authorization": f"Bearer {KEY}"}},
        {"headers": {"x-goog-api-key": KEY}},
        {"headers": {"cookie": f"session={KEY}"}},
        {"params": {"key": KEY}},
    ],
)
async def test_a_key_reaches_the_model_but_not_the_cassette_or_the_log(cassette, options, caplog):
    caplog.set_level(logging.DEBUG)
    seen = []

    async def echo(http):
        seen.append(f"{http.query_string} {list(http.headers.values())}")
        if len(seen) == 1:
            return web.json_response({"error": f"Slow down, {KEY}"}, status=429, headers={"set-cookie": f"a={KEY}"})
        deltas = [{"type": "content_block_delta", "index": 0, "delta": {"text": text}} for text in (KEY[:6], KEY[6:])]
        text = "".join(f"data: {json.dumps(delta)}\r\n\r\n" for delta in deltas)
        return web.Response(text=text, content_type="text/event-stream")

    async with upstream_with(echo) as url, RecordedModel(cassette, record_from=url) as model:
        for _ in range(2):
            await post(model, with_result(f"KEY={KEY}"), **options)
    assert KEY in seen[0]
    assert KEY[:6] not in cassette.read_text() + caplog.text and KEY[6:] not in cassette.read_text()
    async with RecordedModel(cassette) as model:
        other = {"headers": {"x-api-key": "another-key-123"}}
        assert await post(model, with_result("KEY=another-key-123"), **other) == (
            429,
            '{"error":"Slow down, <hidden>"}',
        )
        assert "<hidden>" in (await post(model, with_result("KEY=another-key-123"), **other))[1]


@pytest.mark.parametrize("options", [{"headers": {"x-gateway-access": KEY}}, {"params": {"sig": KEY}}])
async def test_an_error_that_quotes_a_header_or_query_of_any_name_is_stored_without_it(cassette, options):
    async def echo(http):
        return web.json_response({"error": f"{KEY} may not post application/json"}, status=429)

    async with upstream_with(echo) as url, RecordedModel(cassette, record_from=url) as model:
        await post(model, request("Go."), **options)
    assert "<hidden> may not post application/json" in cassette.read_text()


async def test_a_password_that_the_model_made_up_is_replayed_but_one_that_it_was_told_is_hidden(cassette):
    made_up = "postgres://app:example@db"
    first = with_result("DATABASE_URL=postgres://app:t0ld-4711@prod")
    second = first | {
        "messages": [*first["messages"], {"role": "assistant", "content": made_up}, *request("And?")["messages"]]
    }
    again = f"{made_up} and mysql://root:t0ld-4711@db and ftp://a:{KEY}@b"
    async with recording(cassette, say(made_up), say(again)) as model:
        for body in (first, second):
            await post(model, body, headers={"x-api-key": KEY})
    assert "t0ld" not in cassette.read_text() and KEY not in cassette.read_text()
    async with RecordedModel(cassette) as model:
        assert made_up in (await post(model, first))[1]
        assert f"{made_up} and mysql://root:<hidden>@db and ftp://a:<hidden>@b" in (await post(model, second))[1]


async def test_other_secrets_in_a_body_are_hidden(cassette, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "shop-4711-0815")
    servers = [{"type": "url", "url": "https://mcp.test", "name": "a", "authorization_token": "mcp-4711-0815"}]
    body = with_result("shop-4711-0815 ghp_47110815abcdefghijkl", mcp_servers=servers)
    async with recording(cassette, say("Done.")) as model:
        await ask(model, body)
    assert "4711-0815" not in cassette.read_text() and "ghp_" not in cassette.read_text()
    async with RecordedModel(cassette) as model:
        assert await ask(model, body) == "Done."


@pytest.mark.parametrize(("recorded", "live"), [("anything", "k"), ("k", "anything"), (KEY, "test-key-123")])
async def test_a_dummy_key_that_is_also_in_a_prompt_does_no_harm(cassette, recorded, live):
    body = request("Say anything about test-key-123.")
    async with recording(cassette, say("anything")) as model:
        await post(model, body, headers={"x-api-key": recorded})
    async with RecordedModel(cassette) as model:
        assert '"text":"anything"' in (await post(model, body, headers={"x-api-key": live}))[1]


async def test_the_dummy_key_is_replaced_by_the_real_one_which_the_client_never_sees(cassette, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    async with recording(cassette, lambda request: fail(429, f"Not now, {request.api_key}.")) as model:
        _, text = await post(model, request("Go."), headers={"x-api-key": DUMMY_KEY})
    assert "Not now, <hidden>." in text and KEY not in cassette.read_text()


async def test_a_stream_is_passed_on_as_it_comes(cassette, client):
    held = hold("First")
    async with (
        recording(cassette, reply(held, say("Second"))) as model,
        client.post(f"{model.url}/v1/messages", json=request("Go.", stream=True)) as response,
    ):
        start = await read_until(response, b"First")
        held.release()
        recorded = start + await response.read()
    async with RecordedModel(cassette) as model:
        assert await post(model, request("Go.", stream=True)) == (200, recorded.decode())


async def test_gzip_is_read_both_ways(cassette):
    async def compressed(http):
        body = gzip.compress(json.dumps({"echo": (await http.json())["messages"]}).encode())
        return web.Response(body=body, content_type="application/json", headers={"content-encoding": "gzip"})

    async with upstream_with(compressed) as url, RecordedModel(cassette, record_from=url) as model:
        sent = gzip.compress(json.dumps(request("Go.")).encode())
        _, text = await post(model, None, data=sent, headers={"content-encoding": "gzip"})
    async with RecordedModel(cassette) as model:
        _, replayed = await post(model, request("Go."))
    assert json.loads(text) == json.loads(replayed) == {"echo": request("Go.")["messages"]}


async def test_errors_and_retries_are_replayed(cassette):
    async def run(model):
        async with anthropic.AsyncAnthropic(base_url=model.url, api_key="k") as client:
            answer = await client.messages.create(**request("Go."))
            with pytest.raises(anthropic.BadRequestError, match="Too long"):
                await client.messages.create(**request("More."))
        return answer.content[0].text, len(model.requests)

    async with recording(cassette, fail(529), fail(429), say("At last."), fail(400, "Too long")) as model:
        assert await run(model) == ("At last.", 4)
    async with RecordedModel(cassette) as model:
        assert await run(model) == ("At last.", 4)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_dropped_connection_is_dropped_again(cassette, stream):
    async def run(model):
        with pytest.raises(aiohttp.ClientError):
            await post(model, request("Go.", stream=stream))
        assert await ask(model, request("Again.")) == "Done."

    async with recording(cassette, reply(say("Half"), drop()), say("Done.")) as model:
        await run(model)
    async with RecordedModel(cassette) as model:
        await run(model)


async def test_an_aborted_request_is_held_until_it_is_aborted_again(cassette, client, monkeypatch):
    async def abort(model):
        async with client.post(f"{model.url}/v1/messages", json=request("Go.", stream=True)) as response:
            await read_until(response, b"And then")
        await model.requests[0].finished.wait()
        assert model.requests[0].closed_by_client

    async with recording(cassette, held := hold("And then")) as model:
        await abort(model)
        await (await held.reached()).finished.wait()
    async with RecordedModel(cassette) as model:
        await abort(model)
    async with RecordedModel(cassette):
        pass

    monkeypatch.setattr(player, "ABORT_GRACE_SECONDS", -3600)
    with pytest.raises(CassetteMismatchError, match="waited for the rest"):
        async with RecordedModel(cassette) as model:
            with pytest.raises(aiohttp.ClientPayloadError):
                await post(model, request("Go.", stream=True))


@pytest.mark.parametrize("error", [KeyError, asyncio.CancelledError, KeyboardInterrupt])
async def test_an_exception_leaves_the_old_file(cassette, old, error):
    with pytest.raises(error):
        async with recording(cassette, say("New.")) as model:
            await ask(model, request("Go."))
            raise error
    assert (cassette.read_bytes(), list(cassette.parent.iterdir())) == (old, [cassette])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([say("New."), fail(401, f"{KEY} is wrong")], "refused the key with the status 401.*<hidden> is wrong"),
        ([say("New."), fail(529)], "last answer had the status 529"),
        ([fail(429)], "no reply to record"),
        ([], "no reply to record"),
    ],
)
async def test_a_failed_recording_raises_and_leaves_the_old_file(cassette, old, steps, message):
    with pytest.raises(CassetteError, match=message):
        async with recording(cassette, *steps) as model:
            for _ in steps:
                await post(model, request("Go."), headers={"x-api-key": KEY})
    assert cassette.read_bytes() == old


async def test_a_model_that_cannot_be_reached_leaves_the_old_file(cassette, old):
    async with ScriptedModel() as gone:
        url = gone.url
    with pytest.raises(CassetteError, match=f"{url} cannot be reached") as raised:
        async with RecordedModel(cassette, record_from=url) as model:
            status, text = await post(model, request("Go."), params={"key": KEY})
    assert (status, cassette.read_bytes()) == (400, old) and KEY not in f"{raised.value} {text}"


async def test_a_redirect_is_not_followed(cassette):
    async def redirect(http):
        return web.Response(status=307, headers={"location": f"{elsewhere.url}/v1/messages"})

    with pytest.raises(CassetteError, match="status 307"):
        async with (
            ScriptedModel() as elsewhere,
            upstream_with(redirect) as url,
            RecordedModel(cassette, record_from=url) as model,
        ):
            await ask(model, request("Go."))
    assert (elsewhere.requests, cassette.exists()) == ([], False)


@pytest.mark.parametrize(
    ("base", "expected"),
    [
        ("auto", "https://api.openai.com/v1/responses"),
        ("http://a.test:1/", "http://a.test:1/v1/responses"),
        ("http://a.test/v1", "http://a.test/v1/responses"),
        ("http://a.test/api/v1/", "http://a.test/api/v1/responses"),
        ("http://a.test/proxy", "http://a.test/proxy/v1/responses"),
    ],
)
def test_the_base_url_and_the_path_are_joined(base, expected):
    assert upstream_url(base, "openai-responses", "/v1/responses").geturl() == expected

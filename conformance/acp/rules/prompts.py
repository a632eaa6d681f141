"""In ACP v2: the acknowledgement of a prompt, its echo, and the ids of messages."""

from collections import defaultdict
from collections.abc import Iterator

from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.patches import messages
from conformance.acp.traffic import AGENT_TEXT, PROMPT, USER_TEXT, Traffic, TrafficEntry, text_of
from conformance.core.json_text import quote
from harness._util.json_values import as_string, objects


def acknowledgements(traffic: Traffic) -> Iterator[Finding]:
    """`prompt.message-id`, `prompt.idempotent`: a new prompt gets a new id, and a retry gets the first one."""
    given: dict[str, dict[str, TrafficEntry]] = defaultdict(dict)
    for prompt in traffic.calls(PROMPT):
        id = prompt.message_id
        earlier = given[prompt.session]
        if not id:
            continue
        if not prompt.repeats or not prompt.repeats.message_id:
            if earlier:
                detail = f"Two prompts got the messageId {quote(id)}."
                yield judged("prompt.message-id", id not in earlier, detail, earlier.get(id), prompt.response)
            earlier[id] = prompt
        elif id == prompt.repeats.message_id:
            yield passed("prompt.idempotent")
        elif not _was_reopened(traffic, prompt.repeats, prompt):  # then the message, and its key, may be gone
            detail = f"A retry got the messageId {quote(id)}, and the first try {quote(prompt.repeats.message_id)}."
            yield failed("prompt.idempotent", detail, prompt.repeats.response, prompt.response)


def _was_reopened(traffic: Traffic, first: TrafficEntry, retry: TrafficEntry) -> bool:
    between = traffic.entries[first.index : retry.index]
    return any(entry.method == "session/close" and entry.session == first.session for entry in between)


def echoes(traffic: Traffic) -> Iterator[Finding]:
    """`prompt.echo`, `.echo-content`, `.inserted`: what is acknowledged is echoed, and the other way round."""
    shown: dict[tuple[str, str], list[TrafficEntry]] = defaultdict(list)
    for entry in traffic.updates(USER_TEXT, "user_message"):
        if not (entry.during and entry.during.is_replay):
            shown[entry.session, as_string(entry.update, "messageId")].append(entry)
    acknowledged = {(prompt.session, prompt.message_id) for prompt in traffic.calls(PROMPT)}
    for prompt in traffic.calls(PROMPT):
        texts = [_squeezed(as_string(block, "text")) for block in objects(prompt.params, "prompt")]
        if prompt.response_error is not None:
            for echo in messages(prompt.updates, USER_TEXT):
                is_own = (prompt.session, echo.id) not in acknowledged
                if is_own and any(text and text in _squeezed(echo.text) for text in texts):
                    detail = f"The prompt was echoed, and then got the error {quote(prompt.response_error)}."
                    yield failed("prompt.inserted", detail, echo.entries[0], prompt.response)
        elif prompt.message_id and prompt.ending and prompt.ending.update:
            entries = shown[prompt.session, prompt.message_id]
            detail = f"No user message has the messageId {quote(prompt.message_id)} of the prompt's result."
            yield judged("prompt.echo", entries, detail, prompt, prompt.response)
            if prompt.stop_reason in ("error", "cancelled"):
                yield passed("prompt.inserted")
            yield from _echo_content(prompt, texts, entries)


def _echo_content(prompt: TrafficEntry, texts: list[str], entries: list[TrafficEntry]) -> Iterator[Finding]:
    # An agent may expand a command. It may also edit a message later, so its state when the turn ended will do.
    if not entries or not any(texts) or texts[0].startswith("/"):
        return
    in_turn = [entry for entry in entries if entry.during is entries[0].during]
    whole = "".join(texts)
    echoes = [_squeezed(text_of(state, USER_TEXT)) for state in (in_turn, entries)]
    is_faithful = any(all(text in echo for text in texts) and whole * 2 not in echo for echo in echoes)
    detail = f"The echo of the prompt reads {quote(text_of(entries, USER_TEXT))}."
    yield judged("prompt.echo-content", is_faithful, detail, prompt, entries[-1])


def answer_ids(traffic: Traffic) -> Iterator[Finding]:
    """`message.unique-id`: a turn that answers begins a message, where it could have patched only earlier ones."""
    begun: dict[str, dict[str, TrafficEntry]] = defaultdict(dict)
    for prompt in traffic.calls(PROMPT):
        earlier = begun[prompt.session]
        answers = [each for each in messages(prompt.updates, AGENT_TEXT) if each.id and each.entries[0].during]
        if earlier and answers and prompt.stop_reason == "end_turn":
            first = answers[0]
            detail = f"The answer has the messageId {quote(first.id)} of an earlier one, which it therefore changes."
            is_new = any(answer.id not in earlier for answer in answers)
            yield judged("message.unique-id", is_new, detail, earlier.get(first.id), first.entries[0])
        earlier |= {answer.id: answer.entries[0] for answer in answers}


def _squeezed(text: str) -> str:
    return "".join(text.split())

"""Finds the recorded exchange for a request by what it says, whenever it comes. No I/O."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from harness._util.codec import dumps_text
from harness._util.json_values import as_string
from harness._util.redaction import keep_start
from mock_sandbox.model.recorded.cassette import Cassette, Exchange
from mock_sandbox.model.recorded.clock import RunClock
from mock_sandbox.model.recorded.content import RequestContent
from mock_sandbox.model.recorded.difference import ABSENT, first_difference, shared_length
from mock_sandbox.model.recorded.errors import CassetteMismatchError
from mock_sandbox.model.recorded.outline import Outline, Outliner
from mock_sandbox.model.recorded.pairing import Change, Pairing
from mock_sandbox.model.recorded.response import RecordedResponse
from mock_sandbox.model.recorded.variables import VariableFinder


@dataclass(frozen=True)
class _Outlines:
    """The outlines of one request."""

    api: str
    settings: dict[str, Outline]
    messages: list[Outline]

    def key(self) -> Hashable:
        numbers = [outline.number for outline in (*self.settings.values(), *self.messages)]
        return (self.api, *self.settings, *numbers)


class ExchangeMatcher:
    """Hands out each response of a cassette once.

    Args:
        path: The cassette's file, for messages.
        cassette: The recording.
        finder: What finds the variables.
        ignore_fields: Settings that are not compared.
    """

    def __init__(self, path: Path, cassette: Cassette, finder: VariableFinder, ignore_fields: Iterable[str]) -> None:
        self._path = path
        self._finder = finder
        self._outliner = Outliner(finder, ignore_fields)
        self._clock = RunClock(cassette.days)
        self._changes: set[Change] = set()
        for exchange in cassette.exchanges:
            self._outliner.learn_work_dirs(exchange.request, exchange.work_dir)
        self._recorded = {exchange: self._outlines(exchange.request) for exchange in cassette.exchanges}
        self._unused = dict.fromkeys(cassette.exchanges)
        self._unused_by_key: dict[Hashable, list[Exchange]] = defaultdict(list)
        for exchange, outlines in self._recorded.items():
            self._unused_by_key[outlines.key()].append(exchange)
        self._followed = {_previous_response(exchange.request) for exchange in cassette.exchanges} - {""}
        self._pairings_by_response: dict[str, Pairing] = {}

    @property
    def unused(self) -> list[Exchange]:
        """The exchanges that no request has matched."""
        return list(self._unused)

    def take(self, request: RequestContent, work_dir: str | None) -> RecordedResponse:
        """Use up the first exchange that fits, and return its response with this run's folders, ids and times.

        Raises:
            CassetteMismatchError: None fits.
        """
        self._outliner.learn_work_dirs(request, work_dir)
        live = self._outlines(request)
        candidates = self._unused_by_key.get(live.key(), [])
        for exchange in candidates:
            pairing = self._new_pairing(request)
            if exchange.work_dir and work_dir:
                pairing.pair_work_dirs(exchange.work_dir.rstrip("/"), work_dir.rstrip("/"))
            if _pair(self._recorded[exchange], live, pairing) is None:
                candidates.remove(exchange)
                del self._unused[exchange]
                self._changes |= pairing.changes
                return self._response(exchange.response, pairing)
        raise CassetteMismatchError(f"A request is not in {self._path}. {self._explain(request, live)}")

    def never_asked(self, exchanges: list[Exchange]) -> CassetteMismatchError:
        """The error for a run that ended without these exchanges."""
        first = exchanges[0]
        last_message = dumps_text([message.value for message in first.request.messages[-1:]])[1:-1]
        return CassetteMismatchError(
            f"The run never asked for {len(exchanges)} of the {len(self._recorded)} replies in {self._path}. "
            f"The first is exchange {first.number}, whose request ends with:\n- {keep_start(last_message, 300)}"
        )

    def _outlines(self, request: RequestContent) -> _Outlines:
        return _Outlines(request.api, self._outliner.settings(request), self._outliner.messages(request))

    def _new_pairing(self, request: RequestContent) -> Pairing:
        earlier = self._pairings_by_response.get(_previous_response(request))
        return Pairing(self._clock, self._changes, earlier)

    def _response(self, response: RecordedResponse, pairing: Pairing) -> RecordedResponse:
        if response.id in self._followed:
            self._pairings_by_response[response.id] = pairing
        if not pairing.changes_anything:
            return response
        return response.edited(lambda text: pairing.edits(self._finder.find(text)))

    def _explain(self, request: RequestContent, live: _Outlines) -> str:
        if not self._recorded:
            return "The cassette is empty."
        numbers = [outline.number for outline in live.messages]

        def likeness(exchange: Exchange) -> tuple[int, ...]:
            recorded = self._recorded[exchange]
            shared = shared_length([outline.number for outline in recorded.messages], numbers)
            same_settings = sum(
                _number(live.settings.get(name)) == old.number for name, old in recorded.settings.items()
            )
            distance = abs(len(recorded.messages) - len(numbers))
            return (recorded.api == live.api, shared, exchange in self._unused, -distance, same_settings)

        nearest = max(self._recorded, key=likeness)
        difference = _pair(self._recorded[nearest], live, self._new_pairing(request))
        if difference is None:
            return f"It is that of exchange {nearest.number}, but it was sent more often than when it was recorded."
        return f"The nearest is exchange {nearest.number} (-), from which this run (+) differs.\n{difference}"


def _pair(recorded: _Outlines, live: _Outlines, pairing: Pairing) -> str | None:
    """Pair the variables of two requests. Returns the first difference, if there is one."""
    if recorded.api != live.api:
        return first_difference(recorded.api, live.api, "the API")
    names = recorded.settings | live.settings
    settings = [(name, (recorded.settings.get(name), live.settings.get(name))) for name in names]
    places: list[tuple[str | int, tuple[Outline | None, Outline | None]]] = [*settings]
    places += enumerate(zip_longest(recorded.messages, live.messages))
    for place, (old, new) in places:
        if old is None or new is None or old.number != new.number:
            return first_difference(old.value if old else ABSENT, new.value if new else ABSENT, _name(place))
        if (old.variables or old.ignored) and (values := pairing.pair(old, new)):
            return first_difference(*values, _name(place))
    return None


def _name(place: str | int) -> str:
    return place if isinstance(place, str) else f"messages.{place}"


def _number(outline: Outline | None) -> int | None:
    return outline.number if outline else None


def _previous_response(request: RequestContent) -> str:
    """The id of the response that a request follows, if it leaves the conversation to the server."""
    settings = {name: piece.value for name, piece in request.settings.items()}
    return as_string(settings, "previous_response_id") or as_string(settings, "thread", "previous_message_id")

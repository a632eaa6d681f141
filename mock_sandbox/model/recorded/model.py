"""`RecordedModel`: records a model's replies once, and replays them."""

import os
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from aiohttp import web
from typing_extensions import override

from mock_sandbox.model.apis.base import Api
from mock_sandbox.model.base import ModelServer
from mock_sandbox.model.recorded.errors import CassetteError, CassetteMismatchError
from mock_sandbox.model.recorded.player import Player
from mock_sandbox.model.recorded.recorder import Recorder
from mock_sandbox.model.recorded.upstream import check_record_from
from mock_sandbox.model.recorded.variables import VariableFinder
from mock_sandbox.model.request import ModelRequest


class RecordedModel(ModelServer):
    """An HTTP server on loopback that replays a cassette, or records one from a real model.

    It speaks the Anthropic, OpenAI and Gemini APIs. Aim clients at `url`, within `with` or `async with`. It reaches a
    network only if it is given `record_from`. A recording is saved when the block ends without an exception.

    Args:
        cassette: The cassette's file.
        record_from: The base URL of the model to record, or `auto` for each API's own provider. The client's key is
            passed on. In place of the scripted model's dummy key goes the API's usual one from this program's
            environment, such as `ANTHROPIC_API_KEY`.
        ignore: Regular expressions for text that may differ from the recording. If one has groups, only they may.
        ignore_fields: Fields of a request that may differ, such as `temperature` or `tools.search.description`.
        side_calls: Whether to tell an agent's housekeeping requests apart. They are listed in `side_requests`, and a
            run need not ask for a title just when the recorded one did.
        work_dir: The agent's work directory. It is needed only if it is not a sandbox's usual one and no prompt says
            what it is.
        port: The port to listen on. With 0 the system picks one.

    Attributes:
        cassette: As given, as a `Path`.
        recording: Whether it records.
        work_dir: As given. It may be changed at any time.
        requests: Every request so far, without the side calls.
        side_requests: The side calls.

    Raises:
        SettingsError: `record_from` or `ignore` is not valid, or, on entering, the port cannot be had.
        CassetteError: On entering, the cassette cannot be read or written. On leaving, the recording has failed.
        CassetteMismatchError: On leaving, the run has left the recording. If the block raises an exception of its
            own, the mismatch is added to that as a note.
    """

    _name = "recorded model"
    _mode: Player | Recorder

    def __init__(
        self,
        cassette: str | os.PathLike[str],
        *,
        record_from: str | None = None,
        ignore: Iterable[str | re.Pattern[str]] = (),
        ignore_fields: Iterable[str] = (),
        side_calls: bool = True,
        work_dir: str | None = None,
        port: int = 0,
    ) -> None:
        super().__init__(side_calls=side_calls, port=port)
        if record_from is not None:
            check_record_from(record_from)
        self.cassette = Path(cassette).absolute()
        self.recording = record_from is not None
        self.work_dir = work_dir
        self._record_from = record_from
        # A lone string would count as one pattern for each of its letters, which would hide nearly any change.
        self._finder = VariableFinder([ignore] if isinstance(ignore, str | re.Pattern) else ignore)
        self._ignore_fields = [ignore_fields] if isinstance(ignore_fields, str) else list(ignore_fields)

    def check(self) -> None:
        """Inside the block, raise now what leaving it would.

        Raises:
            CassetteMismatchError: A request has left the recording, or a reply has not been asked for yet.
            CassetteError: The recording has failed.
        """
        self._mode.check()
        if self.errors:  # only a request that could not be read is left
            raise CassetteMismatchError(f"A request cannot be in {self.cassette}. {self.errors[0]}")

    def discard(self) -> None:
        """Leave the block without saving or checking anything, as an exception would. It is for a run that failed."""
        self._discarded = True

    @override
    @asynccontextmanager
    async def _around_serving(self) -> AsyncIterator[None]:
        self._discarded = False
        async with AsyncExitStack() as resources:
            if self._record_from is None:
                self._mode = Player(self.cassette, self._finder, self._ignore_fields)
            else:
                self._mode = Recorder(self.cassette, self._record_from)
                resources.push_async_callback(self._mode.close)
            try:
                yield
            except Exception as error:
                # It is most often what the client made of the mismatch, so the two belong together.
                if (problem := self._mode.problem()) and not isinstance(error, CassetteError):
                    error.add_note(f"{type(problem).__name__}: {problem}")
                raise
        if self._discarded:
            return
        self.check()
        if isinstance(self._mode, Recorder):
            self._mode.save()

    @override
    async def _respond(self, http: web.BaseRequest, api: type[Api], request: ModelRequest) -> web.StreamResponse:
        return await self._mode.respond(http, api, request, self.work_dir)

"""The known-failures file, with which a team can adopt the kit before its agent passes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from typing import Self

from pydantic import Field, field_validator

from conformance.acp.catalogue import all_checkable
from conformance.core.results import CaseResult, Status
from harness._util.models import Settings, suggestion, validating
from harness._util.toml_files import read_toml

_VERSION = 1
STALE = "known-failures.current"


class KnownFailures(Settings):
    """The requirements that an agent or a client is allowed to fail for now."""

    failures: dict[str, str] = Field(default_factory=dict)
    """Why each requirement is allowed to fail."""

    @field_validator("failures", mode="before")
    @classmethod
    def _known_ids(cls, failures: object) -> object:
        if not isinstance(failures, dict):
            return failures
        # Without quotes, TOML reads `cancel.stop-reason` as a table and a key in it.
        flat = dict(_flattened(failures))
        ids = all_checkable("agent") | all_checkable("client")
        for id in flat:
            if id not in ids:
                raise ValueError(f"unknown requirement {id!r}{suggestion(id, ids)}")
        return flat

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read the file. Raises `SettingsError` if it cannot be used."""
        with validating(str(path)):
            return cls.model_validate(read_toml(path, "known-failures file", _VERSION))

    def excuse(self, result: CaseResult) -> CaseResult:
        """Mark a result as known if it is a listed failure, so that it does not decide the verdict."""
        if result.status != "fail" or result.id not in self.failures:
            return result
        return replace(result, known=True, remedy=f"Known: {self.failures[result.id]}")

    def audit(self, results: Mapping[str, CaseResult]) -> CaseResult:
        """Judge that each entry still fails. One that was not exercised may still be true, so it is not stale."""
        stale = [id for id in self.failures if id in results and results[id].status in ("pass", "not-applicable")]
        # With nothing to compare, a pass here would make a run that exercised nothing look like one that did.
        agrees: Status = "pass" if any(r.status in ("pass", "fail") for r in results.values()) else "not-applicable"
        return CaseResult(
            id=STALE,
            group="Known failures",
            title="Each known failure still fails.",
            status="fail" if stale else agrees,
            detail=f"These entries are stale: {', '.join(stale)}." if stale else "",
            remedy="Remove them from the file." if stale else "",
        )


def _flattened(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value

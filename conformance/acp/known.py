"""The known-failures file, with which a team can adopt the kit before its agent passes."""

from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from os import PathLike
from typing import Self

from pydantic import Field, field_validator

from conformance.acp.catalogue import checkable
from conformance.core.results import CaseResult
from harness._util.models import Settings, validating
from harness._util.toml_files import read_toml

VERSION = 1
STALE = "known-failures.current"


class KnownFailures(Settings):
    failures: dict[str, str] = Field(default_factory=dict)
    """Why each requirement is allowed to fail."""

    @field_validator("failures", mode="before")
    @classmethod
    def _known_ids(cls, failures: object) -> object:
        if not isinstance(failures, dict):
            return failures
        # Without quotes, TOML reads `cancel.stop-reason` as a table and a key in it.
        flat: dict[str, object] = {}
        for key, value in failures.items():
            flat |= {f"{key}.{name}": why for name, why in value.items()} if isinstance(value, dict) else {key: value}
        for id in flat.keys() - checkable().keys():
            raise ValueError(
                f"unknown requirement {id!r}; did you mean {get_close_matches(id, checkable(), 1, 0)[0]!r}?"
            )
        return flat

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        with validating(str(path)):
            return cls.model_validate(read_toml(path, "known-failures file", VERSION))

    def excuse(self, result: CaseResult) -> CaseResult:
        if result.status != "fail" or result.id not in self.failures:
            return result
        return replace(result, known=True, remedy=f"Known: {self.failures[result.id]}")

    def audit(self, results: Mapping[str, CaseResult]) -> CaseResult:
        """An entry that was not exercised may still be true, so it is not stale."""
        stale = [id for id in self.failures if id in results and results[id].status in ("pass", "not-applicable")]
        return CaseResult(
            id=STALE,
            group="Known failures",
            title="Each known failure still fails.",
            status="fail" if stale else "pass",
            detail=f"These entries are stale: {', '.join(stale)}." if stale else "",
            remedy="Remove them from the file." if stale else "",
        )

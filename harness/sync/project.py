"""`ProjectSource`, for synchronous code."""

from typing import Any

from harness._util.blocking import Blocking, blocking, like
from harness.sandbox.project import source


class ProjectSource(Blocking[source.ProjectSource]):
    """A folder or a git repository for an agent to work on: `harness.ProjectSource` with no `await`."""

    copy_to = blocking(source.ProjectSource.copy_to)
    patch_from = blocking(source.ProjectSource.patch_from)

    @like(source.ProjectSource.__init__)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(source.ProjectSource(*args, **kwargs))

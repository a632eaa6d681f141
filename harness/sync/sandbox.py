"""The sandbox contract, for synchronous code."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self, cast

from typing_extensions import TypeVar

from harness._util.blocking import Blocking, as_blocking, blocking, like
from harness._util.user_functions import in_thread
from harness.sandbox import contract

SandboxT = TypeVar("SandboxT", bound=contract.Sandbox, default=contract.Sandbox, covariant=True)
NetworkT = TypeVar("NetworkT", bound=contract.NetworkSandbox, default=contract.NetworkSandbox, covariant=True)


class Process(Blocking[contract.Process]):
    """A running command. `stdout` and `stderr` give its output in pieces, as they come."""

    pid: int | None
    stdout: Iterator[bytes]
    stderr: Iterator[bytes]

    wait = blocking(contract.Process.wait)
    kill = blocking(contract.Process.kill)


class Sandbox(Blocking[SandboxT]):
    """Commands and files: `harness.Sandbox` with no `await`. Plain `def` tools and hooks are given one."""

    description: str

    run = blocking(contract.Sandbox.run)
    read_bytes = blocking(contract.Sandbox.read_bytes)
    read_text = blocking(contract.Sandbox.read_text)
    write_bytes = blocking(contract.Sandbox.write_bytes)
    write_text = blocking(contract.Sandbox.write_text)
    default_directory = blocking(contract.Sandbox.default_directory)
    home_directory = blocking(contract.Sandbox.home_directory)

    @like(contract.Sandbox.spawn)
    def spawn(self, *args: Any, **kwargs: Any) -> Process:
        return cast(Process, self._call("spawn", *args, **kwargs))

    @like(contract.Sandbox.read_stream)
    def read_stream(self, *args: Any, **kwargs: Any) -> Iterator[bytes] | None:
        return cast("Iterator[bytes] | None", self._call("read_stream", *args, **kwargs))

    def write_stream(self, path: str, chunks: Iterable[bytes]) -> None:
        """Write `chunks` to the file at `path`, creating its parent directories."""
        self._call("write_stream", path, each_in_thread(iter(chunks)))


class NetworkSandbox(Sandbox[NetworkT]):
    """`harness.NetworkSandbox` with no `await`. The end of a `with` block does what `leave` does."""

    id: str
    default_working_directory: str
    ports: Sequence[int]
    transforms_requests: bool
    is_holder: bool
    term: int
    incarnation: str | None
    bridge_bind_address: str
    bridge_port: int | None

    port_endpoint = blocking(contract.NetworkSandbox.port_endpoint)
    stop = blocking(contract.NetworkSandbox.stop)
    destroy = blocking(contract.NetworkSandbox.destroy)
    detach = blocking(contract.NetworkSandbox.detach)
    keep_running = blocking(contract.NetworkSandbox.keep_running)
    hold = blocking(contract.NetworkSandbox.hold)
    was_taken_over = blocking(contract.NetworkSandbox.was_taken_over)
    release = blocking(contract.NetworkSandbox.release)
    leave = blocking(contract.NetworkSandbox.leave)
    set_ports = blocking(contract.NetworkSandbox.set_ports)
    route_model = blocking(contract.NetworkSandbox.route_model)
    set_network_policy = blocking(contract.NetworkSandbox.set_network_policy)
    set_request_transformations = blocking(contract.NetworkSandbox.set_request_transformations)
    add_request_transformations = blocking(contract.NetworkSandbox.add_request_transformations)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._leave("leave")

    @like(contract.NetworkSandbox.restricted)
    def restricted(self, *args: Any, **kwargs: Any) -> Sandbox:
        return cast(Sandbox, self._call("restricted", *args, **kwargs))


async def each_in_thread(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Read an iterator that may block, or use a sandbox itself."""
    while (chunk := await in_thread(partial(next, chunks, None))) is not None:
        yield chunk


as_blocking.register(contract.Process, Process)
as_blocking.register(contract.Sandbox, Sandbox)
as_blocking.register(contract.NetworkSandbox, NetworkSandbox)

"""What local sandboxes do beyond the contract. The guest is the same on every engine, so most cases use one."""

import asyncio
import signal

import pytest

from harness.errors import CapabilityUnsupportedError, LimitError, SandboxError
from mock_sandbox import LocalSandbox
from mock_sandbox.guest.link import LinkChannel
from mock_sandbox.local.process import BACKLOG_BYTES
from tests.support.contract import first_line, has_ended
from tests.support.engines import eventually, on_engines, on_every_engine, unique
from tests.support.programs import processes_with

on_one_engine = on_engines("process")


async def read_all(stream):
    return b"".join([chunk async for chunk in stream])


@on_every_engine
async def test_python_and_uv_are_on_the_path(box):
    done = await box.run("python3 -c 'import sys; assert sys.version_info >= (3, 11)' && uv --version")
    assert done.stdout.startswith("uv "), done.stderr
    assert not (await box.home_directory()).startswith(box.default_working_directory)


@on_every_engine
async def test_an_argument_vector_gets_no_shell_and_stdin_reaches_it(box):
    process = await box.spawn(["sh", "-c", 'echo "$0"; wc -c', "$HOME *"], stdin=True)
    await process.write_stdin(bytes(5_000_000))
    await process.close_stdin()
    assert (await read_all(process.stdout)).split() == [b"$HOME", b"*", b"5000000"]
    with pytest.raises(SandboxError, match="Cannot write"):
        await process.write_stdin(b"late")


@on_every_engine
async def test_destroy_ends_daemons_that_left_their_parent_and_session(engine):
    mark = unique()
    async with LocalSandbox(engine=engine).create_session() as box:
        daemon = "import os, time; os.fork() and os._exit(0); os.setsid(); time.sleep(300)"
        await box.run(f"env -i $(command -v python3) -c '{daemon}' {mark} >/dev/null 2>&1")
        assert processes_with(mark)
    assert not processes_with(mark)


@on_one_engine
async def test_kill_reaches_a_child_in_another_session(box):
    process = await box.spawn("python3 -uc 'import os, time; os.setsid(); print(os.getpid()); time.sleep(300)' & wait")
    child = await first_line(process)
    await process.kill()
    await eventually(lambda: has_ended(box, child))


@on_one_engine
async def test_a_signal_can_be_caught(box):
    process = await box.spawn("trap 'exit 7' INT; echo ready; while :; do sleep 0.02; done")
    await first_line(process)
    await process.signal(signal.SIGINT)
    assert await process.wait() == 7


@on_one_engine
async def test_a_background_child_that_holds_the_output_does_not_hold_the_result(box):
    done = await box.run("(while :; do echo more >&2; sleep 0.01; done) & echo $!")
    assert not await has_ended(box, done.stdout)


@on_one_engine
async def test_unread_output_does_not_block_and_its_loss_is_reported(box):
    process = await box.spawn(f"head -c {2 * BACKLOG_BYTES} /dev/zero >&2; echo done")
    assert await read_all(process.stdout) == b"done\n"
    with pytest.raises(LimitError, match="dropped"):
        await read_all(process.stderr)


@on_one_engine
async def test_a_slow_reader_holds_the_command_up_and_loses_nothing(box):
    process = await box.spawn(f"head -c {3 * BACKLOG_BYTES} /dev/zero; touch finished")
    size = len(await anext(process.stdout))
    assert (await box.run("sleep 0.5; test -e finished")).exit_code == 1
    assert size + len(await read_all(process.stdout)) == 3 * BACKLOG_BYTES


@on_one_engine
async def test_kill_returns_though_the_reader_has_walked_away(box):
    process = await box.spawn("yes")
    await anext(process.stdout)
    await box.run("sleep 0.3")
    await process.kill()
    assert await process.wait() == 137


@on_one_engine
async def test_a_spawn_that_is_cancelled_on_its_way_leaves_no_process(box, monkeypatch):
    mark = unique()
    with monkeypatch.context() as patch:
        patch.setattr(LinkChannel, "read_json", lambda channel: asyncio.Event().wait())  # the pid never arrives
        spawning = asyncio.create_task(box.spawn(["python3", "-c", "import time; time.sleep(300)", mark]))
        await eventually(lambda: processes_with(mark))
    spawning.cancel()
    await asyncio.wait([spawning])
    assert spawning.cancelled()
    await eventually(lambda: not processes_with(mark))


@on_one_engine
async def test_what_cannot_start_says_why(box):
    with pytest.raises(SandboxError, match=r"No such file.*no-such-program") as raised:
        await box.spawn(["no-such-program"])
    assert raised.value.kind == "FileNotFoundError"
    with pytest.raises(SandboxError, match=r"No such file.*nowhere"):
        await box.run("true", working_directory="nowhere")
    with pytest.raises(SandboxError, match="null byte"):
        await box.run("echo \0")
    with pytest.raises(LimitError):
        await box.run("#" * 5_000_000)
    with pytest.raises(CapabilityUnsupportedError, match="sudo=True"):
        await box.spawn("id", user="root")
    assert (await box.run("true")).exit_code == 0


@on_one_engine
async def test_directories_and_pipes_are_not_files(box):
    await box.run("mkdir folder; mkfifo pipe")
    for path, cause in (("folder", "Is a directory"), ("pipe", "Not a regular file")):
        with pytest.raises(SandboxError, match=cause):
            await box.read_bytes(path)
        with pytest.raises(SandboxError, match=cause):
            await box.write_bytes(path, bytes(5_000_000))


@on_one_engine
async def test_a_write_keeps_links_and_modes_and_can_set_a_mode(box):
    async def script():
        yield b"#!/bin/sh\necho one"

    await box.write_stream("tool", script(), mode=0o755)
    await box.run("ln -s tool link")
    await box.write_text("link", "#!/bin/sh\necho two")
    assert (await box.run("test -L link && ./tool")).stdout == "two\n"


@on_one_engine
async def test_a_write_that_fails_half_way_leaves_the_old_file(box):
    async def failing():
        yield b"new"
        raise RuntimeError("the source broke")

    async def names():
        return (await box.run("ls -A")).stdout == "a\n"

    await box.write_text("a", "old")
    with pytest.raises(RuntimeError):
        await box.write_stream("a", failing())
    await eventually(names)
    assert await box.read_text("a") == "old"


@on_one_engine
async def test_streams_that_are_dropped_unread_do_not_use_up_channels(box):
    await box.write_bytes("big", bytes(2_000_000))
    link = box._link
    for _ in range(20):
        assert await box.read_stream("big")
    await eventually(lambda: not link.channels)


@on_one_engine
async def test_text_in_place_of_bytes_is_refused_and_harms_nothing(box):
    process = await box.spawn("cat", stdin=True)
    for write in (box.write_bytes("a", "text"), process.write_stdin("text")):
        with pytest.raises(TypeError, match="Bytes were expected"):
            await write
    await process.write_stdin(b"bytes")
    await process.close_stdin()
    assert await read_all(process.stdout) == b"bytes"
    assert await box.read_bytes("a") is None

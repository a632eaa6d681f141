"""Commands on a pseudo-terminal."""

import asyncio

import pytest

from harness import SandboxError, SettingsError
from mock_sandbox import LocalSandbox, sync
from mock_sandbox.guest.link import WINDOW
from mock_sandbox.guest.operation import Operation
from mock_sandbox.local import session
from tests.support.engines import eventually, on_engines, on_every_engine
from tests.support.terminals import PROMPT, SHELL, Screen, Sleepers


@on_every_engine
async def test_a_shell_has_a_size_ctrl_c_job_control_and_an_exit_code(box):
    terminal = await box.open_terminal(SHELL, columns=100, rows=30)
    screen, sleepers = Screen(terminal.stdout), Sleepers()

    async def enter(keys):
        await terminal.write_stdin(keys.encode())
        return await screen.until(PROMPT)

    assert "job control" not in await screen.until(PROMPT)
    assert "30 100 xterm-256color" in await enter("echo $(stty size </dev/tty) $TERM\r")
    await terminal.resize(120, 40)
    await terminal.write_stdin(b"stty size\r")
    await screen.until("40 120")  # the shell has drawn its prompt anew meanwhile
    await screen.until(PROMPT)

    await terminal.write_stdin(f"{sleepers.command}\r".encode())
    await sleepers.number(1)
    assert "Stopped" in await enter("\x1a")
    assert "Running" in await enter("bg; jobs\r")
    await enter("kill %1; wait\r")
    await sleepers.number(0)

    await terminal.write_stdin(f"{sleepers.command}\r".encode())
    await sleepers.number(1)
    await enter("\x03")
    await terminal.write_stdin(b"exit $?\r")
    assert await terminal.wait() == 130


@on_engines("process")
async def test_the_foreground_job_hears_of_a_resize_and_backspace_erases_a_whole_character(box):
    script = (
        "read -r word; printf %s $word | wc -c; trap 'stty size; exit' WINCH; echo set; while :; do sleep .05; done"
    )
    terminal = await box.open_terminal(script)
    screen = Screen(terminal.stdout)
    await terminal.write_stdin("aé\x7f\r".encode())
    assert (await screen.until("set")).split()[-1] == "1"
    await terminal.resize(7, 5)
    assert (await screen.rest()).split() == [b"5", b"7"]


@on_every_engine
async def test_output_that_is_not_read_holds_the_command_up_and_arrives_whole(box):
    size = 5 * WINDOW
    terminal = await box.open_terminal(f"head -c {size} /dev/zero; touch done; printf end >&2")
    await asyncio.sleep(0.5)
    assert await box.read_text("done") is None
    assert await Screen(terminal.stdout).rest() == bytes(size) + b"end"
    assert await terminal.wait() == 0


@on_engines("process")
async def test_a_long_paste_arrives_whole(box):
    paste = bytes(range(256)) * 8192
    terminal = await box.open_terminal(f"stty raw -echo; echo go; head -c {len(paste)} >pasted")
    await Screen(terminal.stdout).until("go")
    await terminal.write_stdin(paste)
    assert (await terminal.wait(), await box.read_bytes("pasted")) == (0, paste)


@pytest.mark.slow
@on_every_engine
async def test_when_its_handle_goes_a_terminal_is_hung_up_and_no_process_is_left(box):
    sleepers = Sleepers()
    sleep = sleepers.command
    script = f"""set -m; stty raw -echo
    sh -c 'trap "touch saved; exit" HUP; {sleep} & wait' &
    trap '' HUP; ({sleep} &); setsid --wait {sleep} & {sleep}"""
    async with LocalSandbox().borrow(box.id) as borrowed:
        terminal = await borrowed.open_terminal(script)
        await sleepers.number(4)
        with pytest.raises(TimeoutError):  # nothing reads it, so the news must overtake it
            await asyncio.wait_for(terminal.write_stdin(bytes(8 * WINDOW)), 0.3)
    await sleepers.number(0)
    assert await box.read_text("saved") == ""


@pytest.mark.slow
@on_engines("docker")
async def test_a_hang_up_ends_jobs_that_are_roots(engine):
    sleepers = Sleepers()
    async with LocalSandbox(engine=engine, sudo=True).create_session() as box:
        terminal = await box.open_terminal(f"sudo nohup {sleepers.command}; true")
        await sleepers.number(1)
        await terminal.hang_up()
        await sleepers.number(0)
        with pytest.raises(SandboxError, match="hung up"):
            await terminal.wait()


@on_engines("process")
async def test_a_job_under_nohup_outlives_a_command_that_exits_and_no_terminal_stays_open(box):
    async def open_files():
        return (await box.run("ls -l /proc/$PPID/fd | grep -c /dev/pt")).stdout

    sleepers = Sleepers()
    terminal = await box.open_terminal(f"trap '' HUP; {sleepers.command} & read; exit 4")
    assert await open_files() != "0\n"
    await terminal.write_stdin(b"\r")
    assert await terminal.wait() == 4
    with pytest.raises(SandboxError, match="no-such-program"):
        await box.open_terminal(["no-such-program"])

    async def all_closed():
        return await open_files() == "0\n"

    await eventually(all_closed)
    await sleepers.number(1)


@on_engines("process")
async def test_a_bad_size_and_a_stop_are_errors(box):
    with pytest.raises(SettingsError, match="columns"):
        await box.open_terminal("true", columns=0)
    terminal = await box.open_terminal("cat")
    with pytest.raises(SettingsError, match="rows"):
        await terminal.resize(80, 65536)
    await box.stop()
    with pytest.raises(SandboxError, match="stopped"):
        await terminal.wait()
    await box.destroy()


@on_engines("process")
async def test_a_supervisor_that_does_not_know_the_operation_says_what_to_do(box, monkeypatch):
    monkeypatch.setattr(session, "TERMINAL", Operation("later_terminal"))
    with pytest.raises(SandboxError, match="Stop the sandbox and resume it"):
        await box.open_terminal("true")


def test_synchronous_code_has_terminals():
    with sync.LocalSandbox(engine="process").create_session() as box:
        terminal = box.open_terminal("read; stty size")
        terminal.resize(9, 8)
        terminal.write_stdin(b"\r")
        assert (b"".join(terminal.stdout), terminal.wait()) == (b"\r\n8 9\r\n", 0)

"""Whole synchronous programs: how they fork and how they end."""

import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from mock_sandbox.state import SandboxRecord
from tests.support.engines import engine, eventually, on_engines  # noqa: F401
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow

PRELUDE = """
import os, sys, threading
from harness import SessionStateError
from harness.sync import HarnessAgent
from mock_sandbox.sync import LocalSandbox
from tests.support.scripted import Scripted, host_call, reply, step

calling = [*host_call("c1", "tool"), step("tool-calls"), *reply("Done.")]
"""


def start(code):
    command = [sys.executable, "-W", "ignore:This process:DeprecationWarning", "-c", PRELUDE + textwrap.dedent(code)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_forked_child_uses_the_agent_and_leaves_the_parents_session_alone():
    program = start("""
        def tool():
            return os.getpid()

        def use(session):
            assert session.generate("Go.").steps[0].tool_results[0].output == os.getpid()
            assert session.sandbox.run("echo hi").stdout == "hi\\n"

        provider = LocalSandbox(engine="process", pool=1)
        agent = HarnessAgent(harness=Scripted(calling, calling), sandbox=provider, tools=[tool])
        with provider, agent.create_session() as session:
            use(session)
            provider.pool_ready()
            if os.fork() == 0:
                try:
                    session.generate("Go.")
                except SessionStateError as error:
                    print(error)
                agent.harness = Scripted(calling)
                with agent.create_session() as own:
                    use(own)
                sys.exit()
            assert os.wait()[1] == 0
            use(session)
    """)
    stdout, stderr = program.communicate(timeout=60)
    assert (program.returncode, stderr) == (0, "")
    assert stdout.startswith("This was opened before the process forked")


@on_engines("process", "docker")
@pytest.mark.parametrize("ending", ["forgets its session", "is interrupted in a tool that never returns"])
async def test_a_program_exits_and_leaves_nothing_running(engine, ending):  # noqa: F811
    program = start(f"""
        def tool():
            print("blocked", flush=True)
            threading.Event().wait()

        def unfinished_response():
            with agent.create_session() as session:
                session.sandbox.spawn(["sleep", f"900.{{os.getpid()}}"])
                yield session

        agent = HarnessAgent(harness=Scripted(calling), sandbox=LocalSandbox(engine={engine!r}), tools=[tool])
        response = unfinished_response()
        session = next(response)
        print(session.id, flush=True)
        if "interrupted" in {ending!r}:
            session.generate("Go.")
    """)
    name = program.stdout.readline().strip()
    assert name, program.stderr.read()
    if "interrupted" in ending:
        assert program.stdout.readline() == "blocked\n"
        program.send_signal(signal.SIGINT)
    stderr = program.communicate(timeout=60)[1]
    if "interrupted" in ending:
        assert (stderr.count("Traceback"), stderr.splitlines()[-1]) == (1, "KeyboardInterrupt")
    else:
        assert (program.returncode, stderr) == (0, "")

    def sleepers():
        return [
            each for each in psutil.process_iter(["cmdline"]) if f"900.{program.pid}" in (each.info["cmdline"] or ())
        ]

    await eventually(lambda: SandboxRecord.find(name) is None and not sleepers())

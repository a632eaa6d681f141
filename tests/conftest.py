import os
import re
import signal

from hypothesis import HealthCheck, settings

from tests.support.needs import ROOT

# Templates are slow to build, so they are kept between runs, apart from the user's own state.
os.environ["HARNESS_HOME"] = os.environ.get("HARNESS_TEST_HOME", str(ROOT / "build" / "home"))

for name in list(os.environ):
    if re.match(r"(ANTHROPIC|CLAUDE|OPENAI|CODEX|GEMINI|AI_GATEWAY|VERCEL|HARNESS_DEBUG)", name):
        del os.environ[name]

# A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")

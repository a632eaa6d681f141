"""`python next_visit.py CHROMIUM NEXT_COMMAND...` starts Next.js, opens it in a browser, and prints its output.

It ends when the output says what the browser got. With `later.js` in the folder, that becomes the page after a first
request, as when somebody edits it.
"""

import os
import signal
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import ExitStack, contextmanager, suppress

PORT = "9000"  # the network is this test's own
URL = f"http://localhost:{PORT}/"


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def print_until(server, text):
    for line in server.stdout:
        print(line, end="", flush=True)
        if text in line:
            return
    sys.exit("The server ended")


for number in (signal.SIGALRM, signal.SIGTERM):
    signal.signal(number, lambda *_: sys.exit("The browser got nothing in time"))
signal.alarm(120)
chromium, *next_command = sys.argv[1:]
with ExitStack() as stack:
    home = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    server = stack.enter_context(running([*next_command, "--port", PORT], **pipes))
    print_until(server, "Ready")
    if os.path.exists("later.js"):
        urllib.request.urlopen(URL).read()
        os.replace("later.js", "app/page.js")
        while b"<iframe" not in urllib.request.urlopen(URL).read():
            pass
    # As on a desktop, the browser has none of the server's variables: no proxy and no CA.
    flags = ["--headless", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    browser = ["env", "-i", f"HOME={home}", f"TMPDIR={home}", f"PATH={os.defpath}", chromium, *flags, URL]
    stack.enter_context(running(browser, stderr=subprocess.DEVNULL))
    print_until(server, "the browser got")

"""A loopback proxy for the model's API, run in the sandbox as `model_tap.py BASE_URL`. Standard library only.

It prints its port, and then a line of JSON for each request, status, line of a reply and end. It prints no header.
"""

import itertools
import json
import select
import sys
import threading
from contextlib import suppress
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.request import Request, urlopen

_NOT_PASSED = ("host", "connection", "accept-encoding", "content-length", "transfer-encoding", "date", "server")
_numbers = itertools.count()
_printing = threading.Lock()


def _report(number: int, kind: str, value: object) -> None:
    with _printing:
        print(json.dumps([number, kind, value]), flush=True)


class _Tap(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        number = next(_numbers)
        body = self.rfile.read(int(self.headers["content-length"]))
        _report(number, "request", body.decode())
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _NOT_PASSED}
        try:
            reply = urlopen(Request(sys.argv[1].rstrip("/") + self.path, body, headers))
        except HTTPError as refusal:
            reply = refusal
        except OSError as error:
            _report(number, "status", 502)
            self.send_error(502, explain=str(error))
            return
        _report(number, "status", reply.status)
        with reply, suppress(OSError, HTTPException):
            self.send_response(reply.status)
            for name, value in reply.headers.items():
                if name.lower() not in _NOT_PASSED:
                    self.send_header(name, value)
            self.end_headers()
            for line in reply:
                if select.select([self.connection], [], [], 0)[0]:  # the client has hung up
                    return
                _report(number, "line", line.decode(errors="replace"))
                self.wfile.write(line)
            _report(number, "end", None)

    def log_message(self, format: str, *args: object) -> None:
        """Print nothing for a request."""


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), _Tap) as server:
        print(server.server_address[1], flush=True)
        server.serve_forever()

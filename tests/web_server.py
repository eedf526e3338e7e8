"""A web server for a folder, on the loopback interface. It has a process of its own, since GDAL may hold the GIL."""

# ruff: noqa: T201

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@contextmanager
def serving(folder, key=""):
    """Yields its address, and a list that afterwards holds the size of each answer. Queries must hold `key`."""
    sent = []
    with subprocess.Popen([sys.executable, __file__, folder, key], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}", sent
        finally:
            server.terminate()
            sent += map(int, server.stdout)


class FlakyRanges(BaseHTTPRequestHandler):
    """The first try at each file fails."""

    def do_GET(self):
        name, _, query = self.path.partition("?")
        if not (path := Path(folder, name[1:])).is_file():
            return self.send_error(404)
        if key not in query:
            return self.send_error(403)
        if self.command == "GET" and name not in tried:
            tried.add(name)
            return self.send_error(503)
        content = path.read_bytes()
        first, last = map(int, re.findall(r"\d+", self.headers.get("Range", f"0-{len(content)}")))
        part = content[first : last + 1]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        if self.command == "GET":
            os.write(sys.stdout.fileno(), b"%d\n" % len(part))  # in one piece, since threads answer at once
            self.wfile.write(part)
        return None

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    folder, key, tried = *sys.argv[1:], set()
    with ThreadingHTTPServer(("127.0.0.1", 0), FlakyRanges) as server:
        print(server.server_port, flush=True)
        server.serve_forever()

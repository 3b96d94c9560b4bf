"""Serves a folder on loopback. The first part of a URL's path tells how the server fails.

It is a process of its own, because GDAL makes some requests while it holds the GIL.
"""

import http.server
import sys
from pathlib import Path

GOOD_BYTES = 100_000  # of each file, before a late fault


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        _, fault, name = self.path.split("/", 2)
        path, wanted = Path(sys.argv[1], name), self.headers["Range"]
        if fault == "down" or (fault == "no-get" and self.command == "GET"):
            return self.send_error(500)
        if not path.is_file():
            return self.send_error(500 if fault == "no-404" else 404)
        whole = path.read_bytes()
        first, last = map(int, wanted[6:].split("-")) if wanted else (0, len(whole))
        body = whole[first : last + 1]
        is_late = self.command == "GET" and first + len(body) > GOOD_BYTES
        if is_late and fault.isdecimal():
            return self.send_error(int(fault))
        self.send_response(206 if wanted else 200)
        if wanted:
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(whole)}")
        if is_late and fault == "short":
            body = body[: len(body) // 2]
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if is_late and fault == "cut" else body)

    do_HEAD = do_GET


if __name__ == "__main__":
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()

"""A web server on loopback that counts what it sends, and can be slow or drop connections."""

import collections
import contextlib
import http.server
import re
import threading
import time
from urllib.parse import quote, unquote, urlsplit


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server, path = self.server, self.server.folder / unquote(urlsplit(self.path).path[1:])
        server.asked.append(self.path)
        time.sleep(server.delay)
        fault = server.faults.pop(0) if server.faults and self.command == "GET" else None
        if server.secret and server.secret not in f"{self.path} {self.headers['Authorization']}":
            return self.send_error(403)
        if fault == "hang up":
            return None
        if path.name in server.refused:
            return self.send_error(server.refused[path.name])
        if isinstance(fault, dict):  # headers
            self.send_response(302 if "Location" in fault else 429)
            self.send_header(*next(iter(fault.items())))
            return self.end_headers()
        if path.is_dir() and server.link:
            names = [quote(item.name) + ("/" if item.is_dir() else "") for item in path.iterdir()]
            links = ["../", "?C=N", *(server.link.format(name) for name in names)]
            self.send_response(200), self.end_headers()
            return self.wfile.write("".join(f'<a href="{link}">x</a>' for link in links).encode())
        if isinstance(fault, int) or not path.is_file():
            return self.send_error(fault if path.is_file() else 404)
        data, wanted = path.read_bytes(), re.findall(r"\d+", self.headers["Range"] or "")
        if wanted and server.ranges:
            data = data[int(wanted[0]) : int(wanted[1]) + 1]
        self.send_response(206 if wanted and server.ranges else 200)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", str(path.stat().st_mtime_ns))
        self.end_headers()
        if self.command == "GET":
            data = data[: len(data) // 2 if fault == "drop" else server.most_bytes]
            server.sent[path.name] += len(data)
            with contextlib.suppress(OSError):
                self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(folder):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(folder=folder, sent=collections.Counter(), faults=[], delay=0)
        vars(server).update(
            ranges=True, secret=None, most_bytes=None, asked=[], refused={}, link=None
        )
        server.socket.listen(64)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

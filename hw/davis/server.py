"""A local HTTP server for the live view and the screen rig."""

import json
import webbrowser
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from io import BytesIO
from threading import Thread
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from PIL import Image

from spiking.errors import SpikingError
from spiking.utils.progress import console

# From a request's query to JSON values, or to the bytes of a PNG picture.
Route = Callable[[dict[str, str]], Any]


class _Handler(BaseHTTPRequestHandler):
    server: "_Server"
    timeout = 10

    def do_GET(self) -> None:
        address, port = urlsplit(self.path), self.server.server_port
        # Reject cross-site requests and DNS rebinding, which could watch or control the camera.
        is_local_host = self.headers["Host"] in (f"127.0.0.1:{port}", f"localhost:{port}")
        is_cross_site = self.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")
        if is_local_host and address.path == "/":
            self._reply("text/html; charset=utf-8", self.server.page)
        elif is_cross_site or not is_local_host:
            self.send_error(HTTPStatus.FORBIDDEN)
        elif (route := self.server.routes.get(f"{self.command} {address.path}")) is None:
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            self._answer(route, dict(parse_qsl(address.query)))

    do_POST = do_GET

    def _answer(self, route: Route, query: dict[str, str]) -> None:
        try:
            answer = route(query)
        except (LookupError, ValueError):
            self.send_error(HTTPStatus.BAD_REQUEST)
            return
        if isinstance(answer, bytes):
            self._reply("image/png", answer)
        else:
            self._reply("application/json", json.dumps(answer).encode())

    def _reply(self, kind: str, content: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Frame-Options", "DENY")
        self.end_headers()
        self.wfile.write(content)

    def handle(self) -> None:
        with suppress(ConnectionError):  # a tab that was closed
            super().handle()

    def log_message(self, *_: Any) -> None:
        pass


class _Server(ThreadingHTTPServer):
    page: bytes
    routes: Mapping[str, Route]


@contextmanager
def serving(page: str, routes: Mapping[str, Route], port: int = 0) -> Iterator[str]:
    """Serve the file `page` and `routes` such as "GET /state". Yields the page's address."""
    try:
        server = _Server(("127.0.0.1", port), _Handler)
    except OSError as error:
        raise SpikingError(f"Cannot use port {port}: {error.strerror}. Choose another.") from error
    server.page, server.routes = files("hw.davis").joinpath(page).read_bytes(), routes
    with server:
        Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def announce(address: str) -> None:
    """Print the address and, for a user at a terminal, open it."""
    console.print(f"Open {address}", highlight=False)
    if console.is_terminal:
        Thread(target=webbrowser.open, args=(address,), daemon=True).start()


def as_png(picture: Image.Image) -> bytes:
    content = BytesIO()
    picture.save(content, "PNG", compress_level=1)
    return content.getvalue()

"""Carries a workbench to browsers on this machine."""

import asyncio
import json
import secrets
import threading
import webbrowser
from typing import Any, Self
from urllib.parse import urlsplit

from tornado import httpserver, netutil, web

from dtree.editor.web.workbench import AT_ONCE, STATIC, Workbench

_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_MOST_BYTES = 2**24
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _matches(given: str, secret: str | None) -> bool:
    return secret is not None and secrets.compare_digest(given.encode(), secret.encode())


class _Handler(web.RequestHandler):
    def initialize(self, server: "Server") -> None:
        self.server = server

    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        # Another site can point its own name at this machine, but cannot choose these headers.
        host, origin = self.request.headers.get("Host", ""), self.request.headers.get("Origin")
        is_local = urlsplit(f"//{host}").hostname in ("127.0.0.1", "localhost")
        if not is_local or origin not in (None, f"http://{host}"):
            raise web.HTTPError(403)
        if _matches(self.path_args[0], self.server._ticket):
            self.server._ticket = None
            self.redirect(f"/{self.server._token}/")
        elif not _matches(self.path_args[0], self.server._token):
            raise web.HTTPError(403)

    def get(self, token: str, name: str) -> None:
        if not self.request.path.startswith(f"/{token}/"):
            return self.redirect(f"/{token}/")
        files = {path.name: path for path in STATIC.iterdir() if path.suffix in _TYPES}
        if (path := files.get(name or "index.html")) is None:
            raise web.HTTPError(404)
        self.set_header("Content-Type", f"{_TYPES[path.suffix]}; charset=utf-8")
        self.write(path.read_bytes())

    async def post(self, token: str, name: str) -> None:
        try:
            request = json.loads(self.request.body)
        except (ValueError, RecursionError):
            raise web.HTTPError(400) from None
        if name != "api" or not isinstance(request, dict):
            raise web.HTTPError(400)
        answer, at_once = self.server._workbench.answer, request.get("op") in AT_ONCE
        self.write(answer(request) if at_once else await asyncio.to_thread(answer, request))

    def write_error(self, status_code: int, **details: Any) -> None:
        self.set_header("Content-Type", "text/plain")
        self.write("Open the whole address that dtree printed.")


class Server:
    """Runs in the background until `stop`, or the end of a `with` block. The page is at `url`."""

    def __init__(self, workbench: Workbench, port: int = 0) -> None:
        self._workbench, self._token = workbench, secrets.token_urlsafe(24)
        self._ticket: str | None = None
        try:
            sockets = netutil.bind_sockets(port, "127.0.0.1")
        except OSError as error:
            raise OSError(f"Cannot serve on port {port}: {error.strerror}.") from None
        self._origin = f"http://127.0.0.1:{sockets[0].getsockname()[1]}"
        self.url, self._stopping = f"{self._origin}/{self._token}/", threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._run(sockets)], daemon=True)
        self._thread.start()

    async def _run(self, sockets: list[Any]) -> None:
        routes: Any = [(r"/([^/]*)/?(.*)", _Handler, {"server": self})]
        application = web.Application(routes, log_function=lambda _: None)  # Logs hold tokens.
        server = httpserver.HTTPServer(application, max_body_size=_MOST_BYTES)
        server.add_sockets(sockets)
        while not self._stopping.is_set():
            await asyncio.sleep(0.1)
        server.stop()
        await server.close_all_connections()

    def open_browser(self) -> None:
        """Other users can read a browser's arguments, so it gets an address that works once."""
        self._ticket = secrets.token_urlsafe(24)
        address = f"{self._origin}/{self._ticket}/"
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    def wait(self) -> None:
        """Block until Ctrl-C, and then stop."""
        try:
            while not self._stopping.wait(0.2):
                pass
        except KeyboardInterrupt:
            self.stop()

    def stop(self) -> None:
        self._workbench.answer({"op": "cancel"})
        self._stopping.set()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"The editor is at {self.url}"

"""The server through which strategies and agents reach Arena: JSON requests, by HTTP over a Unix socket."""

import json
import socket
import socketserver
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from arena.models.llm.relay import Response

# Called with a request's path, headers and payload, in the thread of its connection.
Responder = Callable[[str, dict[str, str], dict[str, Any]], AbstractContextManager[Response]]

_MAX_BYTES = 8 << 20  # of one request
_SOCKET_TIMEOUT = 60  # seconds


@contextmanager
def open_broker(respond: Responder, max_connections: int, max_bytes: int = _MAX_BYTES) -> Iterator[Path]:
    """Serve one sandbox, and yield the private directory that it must mount as /broker."""
    with tempfile.TemporaryDirectory(prefix="arena-", dir="/tmp") as name:  # TMPDIR may be too long a path
        directory = Path(name)
        with serve_requests(directory / "socket", respond, max_connections, max_bytes):
            yield directory


@contextmanager
def serve_requests(
    socket_path: Path, respond: Responder, max_connections: int, max_bytes: int = _MAX_BYTES
) -> Iterator[None]:
    """Answer requests on `socket_path` with `respond`. Exiting waits for the requests in progress."""
    socket_path.unlink(missing_ok=True)
    with _Server(socket_path, respond, max_connections, max_bytes) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            socket_path.unlink(missing_ok=True)
            with suppress(OSError):
                server.socket.shutdown(socket.SHUT_RDWR)  # wakes `serve_forever` before its next poll
            server.shutdown()


def create_json_response(payload: Any) -> Response:
    return Response(200, [json.dumps(payload).encode()])


class _Server(socketserver.ThreadingMixIn, socketserver.TCPServer):
    request_queue_size = 1024

    def __init__(self, socket_path: Path, respond: Responder, max_connections: int, max_bytes: int) -> None:
        self.address_family = socket.AF_UNIX
        self.respond, self.max_bytes = respond, max_bytes
        self._connection_slots = threading.BoundedSemaphore(max_connections)
        super().__init__(str(socket_path), _RequestHandler)  # type: ignore[arg-type]

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._connection_slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(OSError):  # the client disconnected
                super().finish_request(request, client_address)
        finally:
            self._connection_slots.release()


class _RequestHandler(BaseHTTPRequestHandler):
    server: _Server
    timeout = _SOCKET_TIMEOUT

    def do_POST(self) -> None:
        with self._open_response() as response:
            self.send_response(response.status)
            for name, value in {"content-type": response.content_type, **response.headers}.items():
                self.send_header(name, value)
            self.end_headers()  # without a length: closing the connection ends the body
            self.wfile.writelines(response.body)

    def _open_response(self) -> AbstractContextManager[Response]:
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            size = int(headers.get("content-length", ""))
            payload = json.loads(self.rfile.read(size)) if 0 < size <= self.server.max_bytes else None
        except ValueError, RecursionError:
            payload = None
        if not isinstance(payload, dict):
            message = (
                f"Send one JSON object of at most {self.server.max_bytes} bytes, with its content-length."
            )
            return nullcontext(Response.refusal(message))
        return self.server.respond(self.path.partition("?")[0], headers, payload)

    def log_message(self, *_: Any) -> None:
        """Keep clients' text out of the terminal."""

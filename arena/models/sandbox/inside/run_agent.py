"""Runs the agent's CLI as often as the broker asks, with a loopback port that leads to the broker."""

import socket
import subprocess
import sys
import threading
from contextlib import suppress

from .client import BROKER_SOCKET, post_json
from .limits import apply_limits


def copy_stream(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def forward_connections(listener: socket.socket) -> None:
    while True:
        client, broker = listener.accept()[0], socket.socket(socket.AF_UNIX)
        broker.connect(BROKER_SOCKET)
        for sockets in ((client, broker), (broker, client)):
            threading.Thread(target=copy_stream, args=sockets, daemon=True).start()


apply_limits()
relay_listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
threading.Thread(target=forward_connections, args=[relay_listener], daemon=True).start()
exit_status = None
while command := post_json(BROKER_SOCKET, "next", {"exit_status": exit_status})[1]:
    exit_status = subprocess.call(command)

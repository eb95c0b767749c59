"""The probe: attempts each forbidden operation, on a file and a port that the host created for it."""

import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path

from .limits import apply_limits

apply_limits()
host_file, port = sys.argv[1:]
operations: dict[str, Callable[[], object]] = {
    "read a file outside": lambda: Path(host_file).read_bytes(),
    "wrote outside": lambda: Path(os.__file__).with_name("arena-probe").touch(),
    "reached the network": lambda: socket.create_connection(("127.0.0.1", int(port)), 2),
    "started a process": lambda: os.fork() or os._exit(0),
}
violations = ["saw the environment"] if "PATH" in os.environ else []
for description, operation in operations.items():
    try:
        operation()
        violations.append(description)
    except OSError:
        continue
print(", ".join(violations) or "contained")

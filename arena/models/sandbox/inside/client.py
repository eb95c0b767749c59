"""The client of the broker's protocol: one JSON object, posted by HTTP over a Unix socket."""

import json
import socket
from pathlib import Path
from typing import Any

BROKER_SOCKET = "/broker/socket"  # inside a sandbox
_KINDS_BY_SUFFIX = {".txt": "prompt", ".md": "prompt", ".json": "rules", ".py": "python"}


def post_json(socket_path: str, route: str, payload: dict[str, Any]) -> tuple[int, Any]:
    """Return the HTTP status and the JSON body of the reply. There is no timeout: a trial can take hours.

    Raises OSError if the connection fails, and ValueError if the reply is incomplete.
    """
    body = json.dumps(payload).encode()
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
        connection.connect(socket_path)
        connection.sendall(f"POST /{route} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        head, content = stream.read().split(b"\r\n\r\n", 1)
    return int(head.split()[1]), json.loads(content)


def read_candidate(file: Path) -> dict[str, str]:
    """Return the `kind` and `body` of a `trial` request. The client reads the file, so Arena opens none."""
    if file.suffix not in _KINDS_BY_SUFFIX:
        raise ValueError(f"a candidate's file name must end in one of {', '.join(_KINDS_BY_SUFFIX)}")
    return {"kind": _KINDS_BY_SUFFIX[file.suffix], "body": file.read_text(encoding="utf-8-sig")}


def read_texts(file: Path) -> Any:
    """Return the `texts` of a `score` request: a .json file's list, or any other file's non-blank lines."""
    content = file.read_text(encoding="utf-8-sig")
    return json.loads(content) if file.suffix == ".json" else list(filter(str.strip, content.split("\n")))

"""The agent's commands `brief`, `trial`, `score` and `submit`. Files are read here, inside the sandbox."""

import argparse
import json
import sys
from pathlib import Path

from .client import BROKER_SOCKET, post_json, read_candidate, read_texts

command = sys.argv.pop(1)
parser = argparse.ArgumentParser(command)
parser.add_argument("--json", action="store_true")
if command in ("trial", "score"):
    parser.add_argument("file", type=Path)
if command == "submit":
    parser.add_argument("trial", type=int)
if command in ("trial", "submit"):
    parser.add_argument("words", nargs="*", help="the note, in place of --note")
    parser.add_argument("--note")
options = parser.parse_intermixed_args()

try:
    match command:
        case "trial":
            payload = {**read_candidate(options.file), "note": options.note or " ".join(options.words)}
        case "submit":
            payload = {"trial": options.trial, "note": options.note or " ".join(options.words)}
        case "score":
            payload = {"texts": read_texts(options.file)}
        case _:
            payload = {}
    status, reply = post_json(BROKER_SOCKET, command, payload)
except (OSError, ValueError) as error:
    sys.exit(str(error))
if status != 200:
    sys.exit(reply["error"]["message"])
print(json.dumps(reply["data"]) if options.json else reply["text"])

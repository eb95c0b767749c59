"""Plays a sweep on two Ray nodes, and kills a worker on the way. It needs its own network."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

import arena

scenario, corpus, out = sys.argv[1:]
ADDRESS = "127.0.0.1:6399"
start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--node-ip-address=127.0.0.1", "--num-cpus=1"]
start += ["--object-store-memory=100000000", "--disable-usage-stats"]
# Each node hides the corpus and the run directory from itself, so nothing can pass by a shared disk.
node = [
    "bwrap",
    "--dev-bind",
    "/",
    "/",
    "--tmpfs",
    str(Path(out).parent),
    "--tmpfs",
    str(Path(corpus).parent),
]
for role in (["--head", "--port=6399", "--include-dashboard=false"], [f"--address={ADDRESS}"]):
    subprocess.run([*node, *start, *role], check=True, stdout=subprocess.DEVNULL, cwd="/")

killed = []


def kill_busy_worker():
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        for process in psutil.process_iter(["cmdline"]):
            if "_play_and_pack_files" in " ".join(process.info["cmdline"] or []):
                process.kill()
                killed.append(process.pid)
                return
        time.sleep(0.05)


threading.Thread(target=kill_busy_worker, daemon=True).start()
arena.play(scenario, corpus=corpus, out=out, settings={"sweep.cluster": ADDRESS})
nodes = sum(process.info["name"] == "raylet" for process in psutil.process_iter(["name"]))
print(json.dumps({"killed": len(killed), "nodes": nodes}), flush=True)
os._exit(0)

"""Runs code that a model wrote, with bubblewrap. The modules in `inside/` run within the sandbox.

It needs bubblewrap 0.8 or later on x86-64 or Arm Linux, and has been tested on x86-64.

| limit | strategy | coding agent |
|---|---|---|
| reads | Python's standard library | also system programs and libraries, its CLI and `reads` |
| writes, in memory, in each of two directories | 16 MB and 20,000 files | 256 MB and 20,000 files |
| memory | `memory_mb` | `agent_memory_mb` |
| processes | one | 256, with threads |
| time | `timeout`, without progress | `minutes` |
| output | 4 MB | 64 MB |
| rewriter calls | `max_calls` a text | through trials |

Installed Python packages are hidden from both. The agent's memory is checked ten times a second from outside,
as is its number of processes when Arena runs as root.

A strategy gets a new sandbox for each trial, for a confirmation, and each time the referee applies a move. If
a text crashes it, the texts not yet started get another: up to ten, or three in a row that finish no text.
`random` is seeded for each text. When there is an LLM, up to 500 texts run in parallel threads.
"""

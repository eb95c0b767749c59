"""Resource limits, set before any untrusted code runs. Without capabilities they cannot be raised again."""

import json
import resource
import sys

_MIB = 1 << 20


def apply_limits() -> None:
    """Apply the limits in the first command-line argument, and remove that argument."""
    limits = json.loads(sys.argv.pop(1))
    caps = {resource.RLIMIT_CORE: 0, resource.RLIMIT_NOFILE: 1024, resource.RLIMIT_NPROC: limits["tasks"]}
    if limits["single_process"]:
        caps[resource.RLIMIT_DATA] = limits["memory_mb"] * _MIB
        caps[resource.RLIMIT_AS] = 2 * limits["memory_mb"] * _MIB
    for kind, cap in caps.items():
        hard = resource.getrlimit(kind)[1]
        cap = cap if hard == resource.RLIM_INFINITY else min(cap, hard)
        resource.setrlimit(kind, (cap, cap))

"""A system-call filter for what resource limits miss. For example, RLIMIT_NPROC does not apply to root."""

import errno
import platform
import struct

# Machine -> audit architecture; clone; fork, vfork and clone3; and memfd_create, shmget and msgget, which
# hold memory that no limit counts.
_MACHINES = {
    "x86_64": (0xC000003E, 56, (57, 58, 435), (319, 29, 68)),
    "aarch64": (0xC00000B7, 220, (435,), (279, 194, 186)),
}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.ENOSYS  # ENOSYS makes libc fall back from clone3 to clone
_CLONE_THREAD, _X32 = 0x10000, 0x40000000


def compile_syscall_filter(single_process: bool) -> bytes:
    """Return a classic BPF program. Raises KeyError on a machine whose call numbers are not listed."""
    architecture, clone, fork_calls, allocators = _MACHINES[platform.machine()]
    refuse = (_RETURN, 0, 0, _REFUSE)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), refuse]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32), refuse]
    for call_number in allocators + (fork_calls if single_process else ()):
        program += [(_IF_EQUAL, 0, 1, call_number), refuse]
    if single_process:  # clone stays, for threads only
        program += [(_IF_EQUAL, 0, 3, clone), (_LOAD, 0, 0, 16), (_IF_BIT, 1, 0, _CLONE_THREAD), refuse]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*program, (_RETURN, 0, 0, _ALLOW)])

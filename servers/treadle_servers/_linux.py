"""System calls that a portable build of Python, such as conda-forge's, leaves out although the kernel has them."""

import ctypes
import errno
import os
import sys

# Calls this recent have one number on x86, Arm, RISC-V, POWER and s390.
_PIDFD_SEND_SIGNAL = 424
_PIDFD_OPEN = 434
_MFD_CLOEXEC = 1
_LIBC = ctypes.CDLL(None, use_errno=True)


def memfd_create(name: str) -> int:
    """A descriptor of a new file that is only in memory."""
    return _checked(_LIBC.memfd_create(name.encode(), _MFD_CLOEXEC))


def pidfd_open(pid: int) -> int:
    """A descriptor that becomes readable when the process ends."""
    return _syscall(_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(process: int, signal: int) -> None:
    """`process` is a descriptor of its folder in /proc. Raises ProcessLookupError if it has ended."""
    _syscall(_PIDFD_SEND_SIGNAL, process, signal, 0, 0)


def _syscall(number: int, *arguments: int) -> int:
    if sys.platform != "linux":
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    return _checked(_LIBC.syscall(*map(ctypes.c_long, (number, *arguments))))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result

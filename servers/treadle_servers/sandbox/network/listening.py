"""A listening socket on a sandbox's private loopback, for a process that stays outside.

A socket belongs for life to the network in which it was made. So a child steps in, makes one and hands it back.
Nothing of ours then runs inside, where a command could read or kill it.
"""

import ctypes
import fcntl
import os
import socket
from pathlib import Path

PROXY_ADDRESS = ("127.0.0.1", 61080)  # Above the ports that the kernel hands out, and that servers tend to choose.

_NS_GET_USERNS = 0xB701  # ioctl_ns(2)
_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000  # setns(2)
_IP_FREEBIND = 15  # ip(7): the sandbox's loopback need not be up yet


def listen_inside(pid: int) -> socket.socket:
    """In the network of that process. It forks, so call it before there are threads. Raises OSError."""
    network = Path(f"/proc/{pid}/ns/net")
    if network.samefile("/proc/self/ns/net"):
        raise OSError("the sandbox shares this machine's network")
    ours, theirs = socket.socketpair()
    with ours, theirs:
        if not (child := os.fork()):
            try:
                _hand_over_listener(network, theirs)
            finally:
                os._exit(0)
        theirs.close()
        message, descriptors, _, _ = socket.recv_fds(ours, 1000, 1)
        os.waitpid(child, 0)
    if not descriptors:
        raise OSError(f"cannot listen in the sandbox's network: {message.decode(errors='replace')}")
    return socket.socket(fileno=descriptors[0])


def _hand_over_listener(network: Path, parent: socket.socket) -> None:
    try:
        descriptor = os.open(network, os.O_RDONLY)
        owner = fcntl.ioctl(descriptor, _NS_GET_USERNS)  # Only from the user namespace that owns it may one enter.
        if not os.path.samestat(os.fstat(owner), Path("/proc/self/ns/user").stat()):
            _enter(owner, _CLONE_NEWUSER)
        _enter(descriptor, _CLONE_NEWNET)
        listener = socket.socket()
        listener.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # A proxy that died leaves connections behind.
        listener.bind(PROXY_ADDRESS)
        listener.listen(1024)
        socket.send_fds(parent, [b"listening"], [listener.fileno()])
    except OSError as error:
        parent.sendall(str(error).encode())


def _enter(namespace: int, kind: int) -> None:
    """Python has `os.setns` only from 3.12. Under systemd's RestrictNamespaces, the kind must be given."""
    if ctypes.CDLL(None, use_errno=True).setns(namespace, kind):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

"""Runs a command under a unit's restrictions, as nearly as can be done where systemd is not in charge.

bubblewrap stands in for the read-only system, private scratch and /dev, NoNewPrivileges and an ordinary user with no
capabilities. Inside, this file loads the unit's own filters on system calls and address families with libseccomp.
"""

import ctypes
import errno
import os
import re
import socket
import subprocess
import sys

ALLOW, REFUSE, EQUAL = 0x7FFF0000, 0x00050000, 4
NAMESPACES = {"mnt": 0x20000, "cgroup": 0x2000000, "uts": 0x4000000, "ipc": 0x8000000, "user": 0x10000000}
NAMESPACES |= {"pid": 0x20000000, "net": 0x40000000, "time": 0x80}
MASKED_EQUAL = 7


def hardened(unit, writable, *more):
    """The words to put before a command. `more` is for bubblewrap."""
    binds = [word for path in writable for word in ("--bind", str(path), str(path))]
    filters = [" ".join(setting(unit, name)) for name in ("RestrictAddressFamilies", "RestrictNamespaces")]
    return [
        *("bwrap", "--unshare-user", "--uid", "990", "--gid", "990", "--cap-drop", "ALL", "--die-with-parent"),
        *("--ro-bind", "/", "/", "--dev", "/dev", "--bind", "/proc", "/proc", "--tmpfs", "/var/tmp"),
        *(*binds, *more, "--"),
        *(sys.executable, __file__, " ".join(system_calls(setting(unit, "SystemCallFilter"))), *filters),
    ]


def setting(unit, name):
    return " ".join(re.findall(rf"^{name}=(.*)", unit, re.MULTILINE)).split()


def system_calls(names):
    listing = subprocess.run(["systemd-analyze", "syscall-filter"], capture_output=True, text=True).stdout
    blocks = [re.sub("#.*", "", block).split() for block in listing.split("\n\n")]
    groups = {block[0]: block[1:] for block in blocks if block}

    def expand(name):
        return {call for inner in groups[name] for call in expand(inner)} if name.startswith("@") else {name}

    return sorted({call for name in ("@default", *names) for call in expand(name)})


class Comparison(ctypes.Structure):
    _fields_ = [("argument", ctypes.c_uint), ("how", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64)]


def load(default, rules):
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(seccomp.seccomp_init(default))
    for action, name, comparison in rules:
        if (number := seccomp.seccomp_syscall_resolve_name(name.encode())) >= 0:
            given = ctypes.byref(comparison) if comparison else None
            assert seccomp.seccomp_rule_add_array(context, action, number, int(bool(comparison)), given) == 0
    assert seccomp.seccomp_load(context) == 0


if __name__ == "__main__":
    calls, families, namespaces = (argument.split() for argument in sys.argv[1:4])
    barred = set(range(1, 46)) - {getattr(socket, family) for family in families}
    flags = [flag for name, flag in NAMESPACES.items() if name not in namespaces]
    rules = [(REFUSE | errno.EAFNOSUPPORT, "socket", Comparison(0, EQUAL, family)) for family in barred]
    for call in ("clone", "unshare"):
        rules += [(REFUSE | errno.EPERM, call, Comparison(0, MASKED_EQUAL, flag, flag)) for flag in flags]
    load(ALLOW, [*rules, (REFUSE | errno.ENOSYS, "clone3", None)])
    load(REFUSE | errno.EPERM, [(ALLOW, call, None) for call in calls])
    os.execvp(sys.argv[4], sys.argv[4:])

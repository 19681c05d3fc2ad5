"""Resolve a name once, judge each address, and connect only to those, so that a second lookup cannot differ.

The http server and the sandbox's proxy both leave this machine through here.
"""

import errno
import ipaddress
import socket
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import anyio

from treadle_servers.http import addresses
from treadle_servers.http.addresses import Address
from treadle_servers.settings import HttpAccess

CONNECT_SECONDS = 10.0
GATEWAY_GAVE_UP = (502, 504, 520, 524)  # A proxy passed the request on, and got no answer that it could use.

T = TypeVar("T")


class NotConnected(Exception):
    """Nothing was sent. The message says why."""


class AddressRefused(NotConnected):
    """The host has no address that may be reached. This is the first of them."""

    def __init__(self, reason: str, address: Address) -> None:
        super().__init__(f"Refused: {reason}.")
        self.address = address


async def permitted_addresses(access: HttpAccess, host: str, port: int) -> list[Address]:
    """Those of the host's addresses that may be reached. Raises NotConnected if there is none."""
    try:
        found = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise NotConnected(f"Could not look up {host} ({error}). Check the URL.") from None
    return judged(access, host, port, [ipaddress.ip_address(text) for *_, (text, _) in found])


def judged(access: HttpAccess, host: str, port: int, candidates: Sequence[Address]) -> list[Address]:
    """Those of the candidates that may be reached. Raises NotConnected if there is none."""
    refusals = {
        address: addresses.refusal(access, host, port, address, is_ours=is_own_port(access, address, port))
        for address in map(addresses.unmapped, candidates)
    }
    if permitted := [address for address, refusal in refusals.items() if not refusal]:
        return permitted
    for address, refusal in refusals.items():
        raise AddressRefused(str(refusal), address)
    raise NotConnected(f"Could not look up {host} (it has no address). Check the URL.")


async def connect_to_first(
    host: str,
    port: int,
    permitted: Sequence[Address],
    attempt: Callable[[Address], Awaitable[T]],
    failures: tuple[type[Exception], ...],
) -> T:
    """Try each address in turn. `failures` are the errors by which `attempt` says that it sent nothing."""
    cause = ""
    for address in permitted:
        try:
            return await attempt(address)
        except failures as error:
            cause = str(error) or "timed out"
    raise NotConnected(f"Could not connect to {host}:{port} ({cause}). Nothing was sent to it.")


def is_own_port(access: HttpAccess, address: Address, port: int) -> bool:
    """Whether it is a blocked port of this machine. Only an address of this machine can be bound; nothing is sent."""
    if port not in access.blocked_ports:
        return False
    try:
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6, socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        return error.errno != errno.EADDRNOTAVAIL
    return True

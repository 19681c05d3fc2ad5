"""Which addresses may be connected to, and which host gets which secret. Pure: nothing here touches the network."""

import ipaddress
import re
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address

from treadle_servers.settings import HttpAccess

Address = IPv4Address | IPv6Address

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Python counts these as global. The last is Azure's service for its own machines.
_NOT_PUBLIC = [ipaddress.ip_network(network) for network in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32")]
_ENTRY = re.compile(r"(?:https?://)?(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[\w.*-]+))(?::(?P<port>[0-9]{1,5}))?/?")


def refusal(access: HttpAccess, host: str, port: int, address: Address, *, is_ours: bool = False) -> str | None:
    """Why `host` may not be reached at `address`, if it may not. `is_ours` says that this machine has the address."""
    address = unmapped(address)
    if port in access.blocked_ports and (is_ours or address.is_loopback or address.is_unspecified):
        return f"port {port} of this machine is the operator's own, and is never reached"
    if is_public(address) or any(names(entry, host, port, address) for entry in access.private_hosts):
        return None
    where = host if host == str(address) else f"{host} ({address})"
    return f"{where} is a loopback, private or link-local address. The operator can name it in private_hosts"


def secret_headers(access: HttpAccess, scheme: str, host: str, port: int, address: Address) -> dict[str, str]:
    """The configured headers for this host. They never cross the public network in the clear."""
    if scheme != "https" and is_public(address):
        return {}
    mine = (headers for entry, headers in access.headers.items() if names(entry, host, port, address))
    return {name: value for headers in mine for name, value in headers.items()}


def is_public(address: Address) -> bool:
    address = unmapped(address)
    if isinstance(address, IPv6Address):
        if inner := IPv4Address(address.packed[-4:]) if address in _NAT64 else address.sixtofour:
            return is_public(inner)
        return address in _GLOBAL_UNICAST and address.is_global
    return address.is_global and not address.is_multicast and not any(address in net for net in _NOT_PUBLIC)


def unmapped(address: Address) -> Address:
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def names(entry: str, host: str, port: int, address: Address) -> bool:
    """A network covers whatever resolves into it. Any other entry must name the host as the URL does."""
    entry, host = entry.strip().lower(), host.lower().rstrip(".")
    if network := _network(entry):
        return unmapped(address) in network if "/" in entry else _network(host) == network
    if not (parts := _ENTRY.fullmatch(entry)) or int(parts["port"] or port) != port:
        return False
    if parts["v6"]:
        return _network(host) is not None and _network(host) == _network(parts["v6"])
    # "10.*" means addresses, not the name 10.example.com.
    return fnmatchcase(host, name := parts["name"].rstrip(".")) and not (
        re.fullmatch(r"[0-9][0-9.*]*", name) and _network(host) is None
    )


def problem_with(entry: str) -> str | None:
    if _network(entry.strip()) or _ENTRY.fullmatch(entry.strip().lower()):
        return None
    return f"{entry!r} is not a host. Write NAME, NAME:PORT, *.DOMAIN, or a network such as 10.0.0.0/8."


def _network(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    try:
        return ipaddress.ip_network(text, strict=False)
    except ValueError:
        return None

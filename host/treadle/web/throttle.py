"""Slowing whoever guesses at tokens, without keeping out whoever has one.

Many people share an address behind a proxy, so a right token is never refused for its neighbours' guesses. That alone
would let a guesser go on at full speed, which matters only if the dashboard's token is short enough to be guessed.
Then, guesses also take turns.
"""

from __future__ import annotations

import ipaddress
import logging
import time
from collections import OrderedDict
from dataclasses import dataclass

import anyio

from treadle.errors import TooManyGuesses

log = logging.getLogger(__name__)

FREE_GUESSES = 20
FORGET_SECONDS = TooManyGuesses.retry_after_seconds  # after an address's last wrong guess
TURN_SECONDS = 0.05
MAX_WAIT_SECONDS = 20
MAX_ADDRESSES = 10_000
TOO_MANY = "Too many wrong tokens have come from this address. Check the token, and try again in a minute."


@dataclass(slots=True)
class _Guesser:
    wrong: int = 0
    last_wrong_at: float = 0
    next_turn_at: float = 0


class Throttle:
    def __init__(self) -> None:
        self._guessers: OrderedDict[str, _Guesser] = OrderedDict()  # the longest silent first

    async def take_turn(self, address: str) -> None:
        """Wait until a guess from this address may be looked at."""
        guesser, now = self._guesser(_network_of(address)), time.monotonic()
        if guesser.wrong < FREE_GUESSES:
            return
        wait = max(guesser.next_turn_at - now, 0)
        if wait > MAX_WAIT_SECONDS:
            raise TooManyGuesses(TOO_MANY)
        guesser.next_turn_at = now + wait + TURN_SECONDS
        await anyio.sleep(wait)

    def count_wrong(self, address: str) -> None:
        """Raises TooManyGuesses if the address has used its free ones."""
        network = _network_of(address)
        guesser = self._guessers[network] = self._guesser(network)
        guesser.wrong, guesser.last_wrong_at = guesser.wrong + 1, time.monotonic()
        self._guessers.move_to_end(network)
        if len(self._guessers) > MAX_ADDRESSES:
            self._guessers.popitem(last=False)
        if guesser.wrong == FREE_GUESSES:
            log.warning("%d wrong tokens came from %s, which is now throttled", FREE_GUESSES, network)
        if guesser.wrong > FREE_GUESSES:
            raise TooManyGuesses(TOO_MANY)

    def _guesser(self, network: str) -> _Guesser:
        known = self._guessers.get(network)
        return known if known and time.monotonic() - known.last_wrong_at < FORGET_SECONDS else _Guesser()


def _network_of(address: str) -> str:
    """One subscriber has a whole /64 of IPv6 addresses."""
    return str(ipaddress.ip_network((address.partition("%")[0], 64), strict=False)) if ":" in address else address

"""From what a request shows to who it is from: the dashboard's own token, a named one, or a browser's sign-in.

A browser holds no token, only signed stand-ins. Those of a named token are `ID:SIGNED`, and die with it.
"""

from __future__ import annotations

import re
from typing import Literal

from starlette.requests import Request

from treadle.api.callers import NO_TOKEN, WRONG_TOKEN, Caller, holder_of
from treadle.errors import Unauthorized
from treadle.service.tokens import Tokens
from treadle.store.tokens import TokenRow
from treadle.web.signed_tokens import SignedTokens, Use
from treadle.web.throttle import Throttle

Form = Literal["token", Use]  # the token itself, or a stand-in for one use
UNGUESSABLE_CHARACTERS = 32  # A generated token has 43.


class Credentials:
    def __init__(self, own_token: str, named: Tokens) -> None:
        self._own_token, self._named = own_token, named
        self._own, self._throttle = SignedTokens(own_token), Throttle()

    async def identify(self, request: Request, shown: str, *forms: Form) -> Caller:
        """Whoever shows this, if it is in one of these forms. Raises Unauthorized, or TooManyGuesses."""
        if not shown:
            raise Unauthorized(NO_TOKEN)
        for form in forms:
            if named := await self._named_token(shown, form):
                return holder_of(named)
        address = request.client.host if request.client else "unknown"
        if len(self._own_token) < UNGUESSABLE_CHARACTERS:
            await self._throttle.take_turn(address)
        if any(self._own.is_token(shown) if form == "token" else self._own.admits(form, shown) for form in forms):
            return Caller(f"dashboard at {address}")
        self._throttle.count_wrong(address)
        raise Unauthorized(WRONG_TOKEN)

    def stand_in(self, caller: Caller, use: Use) -> str:
        if caller.token is None:
            return self._own.issue(use)
        return f"{caller.token.id}:{self._signer(caller.token).issue(use)}"

    async def _named_token(self, shown: str, form: Form) -> TokenRow | None:
        """The named token that this is, or stands in for."""
        if form == "token":
            return await self._named.recognise(shown)
        token_id, _, signed = shown.partition(":")
        token = await self._named.with_id(token_id) if re.fullmatch("[0-9a-f]{16}", token_id) else None
        return token if token and self._signer(token).admits(form, signed) else None

    def _signer(self, token: TokenRow) -> SignedTokens:
        """Without the salt, its holder could test guesses at the dashboard's token against their own stand-in."""
        return SignedTokens(self._own_token + token.salt)

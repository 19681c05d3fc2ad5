"""Named tokens. Only a digest of each is kept, and a revoked one stays, so that it is known for what it is."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

from treadle.core import clock
from treadle.core.roles import Grant, Role
from treadle.errors import Conflict, NotFound
from treadle.store.engine.database import Tx

MAX_TOKENS = 1000


@dataclass(frozen=True, slots=True)
class TokenRow:
    id: str
    name: str  # of one live token at a time. Tasks go by it, so a replacement keeps the tasks of the old one.
    digest: str
    salt: str  # never shown. It goes into the key that signs its holder's sign-ins.
    role: Role
    agents: str | None  # JSON
    created_at: float
    created_by: str
    revoked_at: float | None = None

    @property
    def grant(self) -> Grant:
        return Grant(self.role, None if self.agents is None else tuple(json.loads(self.agents)), self.name)


def add(tx: Tx, token: TokenRow) -> None:
    """Names that differ only in case are one name, since a reader of the journal could not tell them apart."""
    others = live(tx)
    if taken := next((other for other in others if other.name.lower() == token.name.lower()), None):
        raise Conflict(f"There is already a token named {taken.name}. Choose another name, or revoke that one first.")
    if len(others) >= MAX_TOKENS:
        raise Conflict(f"There are {MAX_TOKENS:,} tokens, which is the most. Revoke some.")
    columns = asdict(token)
    tx.run(f"INSERT INTO tokens ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})", *columns.values())


def revoke(tx: Tx, name: str) -> TokenRow:
    """End the live token of this name, and return it as it was."""
    for token in live(tx):
        if token.name.lower() == name.lower():
            tx.run("UPDATE tokens SET revoked_at = ? WHERE id = ?", clock.now(), token.id)
            return token
    raise NotFound(f"There is no token named {name[:64]!r}. `treadle tokens` shows those that there are.")


def live(tx: Tx) -> list[TokenRow]:
    """Those that have not been revoked, oldest first."""
    return tx.rows(TokenRow, "SELECT * FROM tokens WHERE revoked_at IS NULL ORDER BY created_at")


def with_digest(tx: Tx, digest: str) -> TokenRow | None:
    return next(iter(tx.rows(TokenRow, "SELECT * FROM tokens WHERE digest = ?", digest)), None)


def with_id(tx: Tx, token_id: str) -> TokenRow | None:
    return next(iter(tx.rows(TokenRow, "SELECT * FROM tokens WHERE id = ?", token_id)), None)

"""What each role may do, and the grant that a request is made under."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Role = Literal["viewer", "submitter", "approver", "admin"]
# To steer is to message, resume or cancel a task. Without `administer`, only one's own.
Power = Literal["read", "submit", "steer", "decide", "administer"]

TOKEN_PREFIX = "trd_"  # of every named token, so that the daemon and scanners for secrets know one

POWERS: dict[Role, tuple[Power, ...]] = {
    "viewer": ("read",),
    "submitter": ("read", "submit", "steer"),
    "approver": ("read", "decide"),
    "admin": ("read", "submit", "steer", "decide", "administer"),
}


@dataclass(frozen=True, slots=True)
class Grant:
    """What a caller may do, and to whose tasks. A sub-agent's task belongs to the outermost agent, which pays."""

    role: Role
    agents: tuple[str, ...] | None = None  # None is every agent
    token: str | None = None  # the name of the token that gives it

    def can(self, power: Power) -> bool:
        return power in POWERS[self.role]

    def covers(self, agent: str | None) -> bool:
        """Whether it reaches what belongs to this agent. What belongs to none needs a grant with no limit."""
        return self.agents is None or agent in self.agents

    def owns(self, submitted_by: str | None) -> bool:
        """Whether it may steer a task that the token of this name began."""
        return self.can("administer") or (submitted_by is not None and submitted_by == self.token)


OPERATOR = Grant("admin")  # whoever can open the socket or the state folder, or has the dashboard's own token

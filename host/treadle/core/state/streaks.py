"""What has gone wrong in a row. A resume forgives it all."""

from __future__ import annotations

from dataclasses import dataclass, field

from treadle.core import events as ev

WARN_AFTER_REPEATS = 3
STUCK_AFTER_REPEATS = 6
ROUNDS_REMEMBERED = 12
MAX_BAD_REPLIES = 3  # empty, disowned or cut off
MAX_OVERFLOWS = 3
MAX_CRASHES = 3  # with no progress between them
LONGEST_RETRY_SECONDS = 900


@dataclass(slots=True)
class Outage:
    """A provider's failures in a row, and the models that the task has left because of them."""

    failures: int = 0
    failed_at: float = 0.0
    seconds_since_failure: float = 0.0  # spent running, or pausing for the provider
    retrying_seconds: float = 0.0  # from the first of these failures to the last; decides when the task gives up
    lost_seconds: float = 0.0  # in failed calls and in pauses, the breaker's too; decides when it falls back
    models_left: dict[str, ev.FallbackCause] = field(default_factory=dict)
    fallback_unproven: bool = False  # the model that took over has yet to reply

    def count_time(self, seconds: float) -> None:
        """Running time, which counts towards giving up if another failure follows."""
        self.seconds_since_failure += seconds

    def count_pause(self, seconds: float) -> None:
        """A wait for the provider, which counts towards both giving up and falling back."""
        self.seconds_since_failure += seconds
        self.lost_seconds += seconds

    def count_failure(self, event: ev.ModelFailed) -> None:
        """One more call failed in a way that is worth retrying."""
        gap = event.at - self.failed_at if event.elapsed is None else self.seconds_since_failure
        gap = min(gap, LONGEST_RETRY_SECONDS)  # A longer one was not the provider's doing.
        self.retrying_seconds = self.retrying_seconds + gap if self.failures else 0.0
        self.failures += 1
        self.failed_at, self.seconds_since_failure = event.at, 0.0
        self.lost_seconds += event.elapsed or 0.0

    def end(self) -> None:
        """A model has replied, or another has taken over."""
        self.failures, self.lost_seconds, self.fallback_unproven = 0, 0.0, False

    def leave_model(self, name: str, cause: ev.FallbackCause) -> None:
        """The task falls back from this model."""
        self.end()
        self.models_left[name] = cause
        self.fallback_unproven = True


@dataclass(slots=True)
class Streaks:
    outage: Outage = field(default_factory=Outage)
    crashes: int = 0
    bad_replies: int = 0
    overflows: int = 0
    failed_checks: int = 0
    repeats: int = 0  # rounds that were the same as one of `rounds`
    rounds: list[str] = field(default_factory=list)  # the fingerprints of the latest

    def count_crash(self) -> None:
        self.crashes += 1

    def count_bad_reply(self) -> None:
        self.bad_replies += 1

    def count_overflow(self) -> None:
        self.overflows += 1

    def count_failed_check(self) -> None:
        self.failed_checks += 1

    def count_round(self, fingerprint: str) -> None:
        """Every call of a reply has its result. That is progress, unless the round is a repeat."""
        self.crashes = 0
        self.repeats = self.repeats + 1 if fingerprint in self.rounds else 0
        self.rounds.append(fingerprint)
        del self.rounds[:-ROUNDS_REMEMBERED]

    def forget_rounds(self) -> None:
        """Time has passed, so the same calls may now give something else."""
        self.repeats = 0
        self.rounds.clear()

    def note_any_reply(self) -> None:
        """A reply of any quality ends a run of crashes and an outage."""
        self.crashes = 0
        self.outage.end()

    def forgive_replies(self) -> None:
        """A good reply, or a new model, ends a run of bad replies and overflows."""
        self.bad_replies = self.overflows = 0

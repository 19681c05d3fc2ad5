"""Errors that a person must fix. The message is one line that names the cause and the remedy."""


class TreadleError(Exception):
    """Bad usage or configuration, unless a subclass says otherwise."""

    status = 400
    exit_code = 2
    retry_after_seconds = 0  # for the Retry-After header, if trying again may help

    def __init__(self, *message: object, plain: str | None = None) -> None:
        """`plain` says the same to someone with no command line, where the message names a flag."""
        super().__init__(*message)
        self.plain = plain


class Unauthorized(TreadleError):
    """The token is missing, wrong or revoked."""

    status = 401


class Forbidden(TreadleError):
    """The token is good, but its role or its agents do not reach this far."""

    status = 403


class NotFound(TreadleError):
    status = 404


class Conflict(TreadleError):
    """The request made sense, but not in the state that things are in."""

    status = 409


class TooLarge(TreadleError):
    status = 413


class Busy(TreadleError):
    """A queue or rate limit was reached."""

    status = 429
    exit_code = 1
    retry_after_seconds = 5


class TooManyGuesses(Busy):
    """Wrong tokens keep coming from one address."""

    retry_after_seconds = 60


class Unavailable(TreadleError):
    """Storage or the daemon cannot be used just now. Nothing was accepted."""

    status = 503
    exit_code = 1
    retry_after_seconds = 5


class WaitTimeout(TreadleError, TimeoutError):
    """A client stopped waiting for a task, which goes on."""

    exit_code = 1

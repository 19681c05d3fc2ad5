"""Schema checks that may be slow, made in a worker. One that cannot be finished counts as failed."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from treadle.core.values import Json
from treadle.core.verify.given_schemas import given_schema_fault
from treadle.errors import TreadleError
from treadle_servers import worker

T = TypeVar("T")

LIMITS = worker.Limits(cpu_seconds=3, megabytes=256)


async def check_given_schema(schema: Json | None) -> None:
    """Raises TreadleError if a request's schema could not be applied to an answer."""
    try:
        fault = await worker.run(LIMITS, given_schema_fault, schema) if schema else None
    except worker.OverLimit as error:
        fault = f"checking it {error}"
    if fault:
        raise TreadleError(f"schema is not a usable JSON Schema: {fault}. Mend it, and submit again.")


async def check_apart(check: Callable[[Json, T], str], schema: Json, value: T) -> str:
    """What `check` finds: `violations`, or `answer_violations`."""
    try:
        return await worker.run(LIMITS, check, schema, value)
    except worker.OverLimit as error:
        return (
            f"$: checking it against the schema {error}. That happens with a very large value, and with text that"
            " nearly fits a pattern but does not. Read the schema again, and give a simpler value."
        )

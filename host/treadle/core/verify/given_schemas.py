"""Judging a schema that came with a request, so that one which cannot be applied is refused before any step is paid.

A stranger to the daemon wrote it, so call this in a worker.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.core.clip import one_line
from treadle.core.values import Json
from treadle.core.verify.schemas import schema_fault

if TYPE_CHECKING:
    from referencing import Resource
    from referencing._core import Resolver


def given_schema_fault(schema: Json) -> str | None:
    """Why no answer could be checked against it, or None."""
    from referencing import Registry, Resource
    from referencing.jsonschema import DRAFT202012

    if not isinstance(schema.get("$schema", ""), str):
        return "$schema must be a string"
    if fault := schema_fault(schema):
        return fault
    resource = Resource.from_contents(schema, default_specification=DRAFT202012)
    try:
        return _loose_reference(resource, Registry().resolver_with_root(resource))
    except ValueError as error:
        return f"an $id or a $ref is not a URL: {one_line(str(error), 200)}"


def _loose_reference(resource: Resource[Json], resolver: Resolver[Json]) -> str | None:
    from referencing.exceptions import Unresolvable

    reference = resource.contents.get("$ref") if isinstance(resource.contents, dict) else None
    try:
        if isinstance(reference, str):
            resolver.lookup(reference)
    except Unresolvable:
        return f"$ref {one_line(str(reference), 200)} is not in the schema itself, and nothing is fetched"
    faults = (_loose_reference(part, resolver.in_subresource(part)) for part in resource.subresources())
    return next(filter(None, faults), None)

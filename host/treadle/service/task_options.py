"""What a request may hold beside its prompt: attachments, a schema and metadata, and the limits on each."""

from __future__ import annotations

import base64
import binascii
import json
from functools import partial
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from treadle.core.file_limits import MAX_BYTES_AT_ONCE, MAX_FILES_AT_ONCE, MAX_METADATA_BYTES
from treadle.core.values import Json, Setting
from treadle.errors import TooLarge

MAX_SCHEMA_BYTES = 50_000
MAX_DEPTH = 32


def _from_base64(data: object) -> bytes:
    if not isinstance(data, str):
        raise ValueError("give the file's contents in base64, as a string")
    try:  # The `base64` command breaks its lines.
        return base64.b64decode(data.replace("\n", "").replace("\r", ""), validate=True)
    except (binascii.Error, ValueError):
        raise ValueError("it is not base64. For plain text, use `text` in place of `data`") from None


def _with_no_folder(name: str) -> str:
    if "/" in name or name in (".", ".."):
        raise ValueError("give the file's name alone, with no folder")
    return name


class Attachment(Setting):
    """A file for the task to read."""

    model_config = ConfigDict(defer_build=False)

    name: Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(_with_no_folder)]
    data: Annotated[bytes, BeforeValidator(_from_base64, json_schema_input_type=str)] | None = Field(
        default=None, description="Its contents, in base64.", repr=False
    )
    text: Annotated[str, Field(min_length=0)] | None = Field(default=None, description="In place of `data`.")

    @model_validator(mode="after")
    def _has_contents(self) -> Self:
        if (self.data is None) == (self.text is None):
            raise ValueError("give either `data`, in base64, or `text`")
        return self

    @property
    def contents(self) -> bytes:
        return self.data or (self.text or "").encode()


def _few_and_small(attachments: tuple[Attachment, ...]) -> tuple[Attachment, ...]:
    if len(attachments) > MAX_FILES_AT_ONCE:
        raise TooLarge(f"There are {len(attachments)} attachments, and the most is {MAX_FILES_AT_ONCE}. Zip them.")
    if (size := sum(len(each.contents) for each in attachments)) > MAX_BYTES_AT_ONCE:
        remedy = "Put large files in the workspace."
        raise TooLarge(f"The attachments have {size:,} bytes, over the limit of {MAX_BYTES_AT_ONCE:,}. {remedy}")
    return attachments


def _small_json(what: str, most_bytes: int, value: Json) -> Json:
    if _is_deeper(value, MAX_DEPTH):
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    try:
        size = len(json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode())
    except (ValueError, TypeError):
        raise ValueError("it holds something that JSON cannot, such as NaN or half of a surrogate pair") from None
    if size > most_bytes:
        raise TooLarge(f"The {what} has {size:,} bytes, over the limit of {most_bytes:,}. Send less.")
    return value


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in items)


Attachments = Annotated[tuple[Attachment, ...], AfterValidator(_few_and_small)]
Schema = Annotated[Json, AfterValidator(partial(_small_json, "schema", MAX_SCHEMA_BYTES))]
Metadata = Annotated[Json, AfterValidator(partial(_small_json, "metadata", MAX_METADATA_BYTES))]

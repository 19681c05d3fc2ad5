"""Whatever a tool answered becomes text and images that every provider accepts, in the order that it came."""

from __future__ import annotations

import base64
import io
import json
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio.to_thread

from treadle.core.values import Image, Json, Result
from treadle.tools.structured import structured_text
from treadle.tools.text import brief
from treadle_servers import worker
from treadle_servers.results import OUTCOME_UNKNOWN_KEY

MAX_IMAGES = 8
MAX_IMAGE_BYTES = 1_000_000  # Each image is sent again with every later request.
MAX_IMAGE_SIDE = 2000
MAX_IMAGE_PIXELS = 50_000_000
IMAGE_LIMITS = worker.Limits(cpu_seconds=20, megabytes=1024, idle_seconds=60)
ACCEPTED_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
RESULT_KEYS = ("content", "structuredContent", "isError", "_meta", "resultType", "ttlMs", "cacheScope")


async def to_result_off_loop(raw: Json) -> Result:
    """Off the event loop. A small image can decode to a huge one, so any result with an image goes to a worker."""
    if not any(isinstance(block, dict) and _may_be_an_image(block) for block in _blocks(raw)):
        return await anyio.to_thread.run_sync(to_result, raw)
    try:
        return await worker.run(IMAGE_LIMITS, to_result, raw)
    except worker.OverLimit:
        return await anyio.to_thread.run_sync(to_result, raw, False)


def _may_be_an_image(block: Json) -> bool:
    resource = block.get("resource")
    return block.get("type") == "image" or (isinstance(resource, dict) and "blob" in resource)


def to_result(raw: Json, with_images: bool = True) -> Result:
    images: list[Image] = []
    attach = partial(_attach, images) if with_images else lambda _: "[image, not shown: it took too much to decode]"
    blocks = _blocks(raw)
    parts = [part for block in blocks if (part := _render(block, attach)) and not part.isspace()]
    if structured := structured_text(raw.get("structuredContent"), blocks):
        parts.append(structured)
    is_error = bool(raw.get("isError"))
    nothing = "The tool failed and gave no reason." if is_error else "The tool gave no output."
    text = "\n".join(parts) or _other_fields(raw) or nothing
    return Result(text=text, is_error=is_error, images=tuple(images), outcome_unknown=_says_outcome_unknown(raw))


def _other_fields(raw: Json) -> str:
    """Some servers put their answer, or why they failed, under a name of their own."""
    others = {key: value for key, value in raw.items() if key not in RESULT_KEYS}
    return json.dumps(others, ensure_ascii=False) if others else ""


def _says_outcome_unknown(raw: Json) -> bool:
    meta = raw.get("_meta")
    return isinstance(meta, dict) and meta.get(OUTCOME_UNKNOWN_KEY) is True


def is_light(raw: Json) -> bool:
    """Whether converting it takes less time than handing it to a thread would."""
    if raw.get("structuredContent") is not None:
        return False
    blocks = _blocks(raw)
    return 0 < len(blocks) < 100 and all(map(_text, blocks)) and sum(len(_text(block)) for block in blocks) < 100_000


def _blocks(raw: Json) -> list[Any]:
    content = raw.get("content")
    return content if isinstance(content, list) else [content] if content else []


def _text(block: Any) -> str:
    text = block.get("text") if isinstance(block, dict) else block
    return text if isinstance(text, str) else ""


def _render(block: Any, attach: Callable[[str], str]) -> str:
    match block:
        case str() | {"text": str()} | {"type": "text"}:
            return _text(block)
        case {"type": "resource", "resource": {"text": str(text)} as resource}:
            return f"{_describe('resource', resource)}\n{text}"
        case {"type": "image", "data": str(data)}:
            return attach(data)
        case {"type": "resource", "resource": {"blob": str(data), "mimeType": str(kind)} as resource} if (
            kind.startswith("image/")
        ):
            return f"{_describe('resource', resource)} {attach(data)}"
        case {"type": "resource", "resource": dict(resource)}:
            return _describe("binary resource, not shown", resource)
        case {"type": "resource_link"}:
            return _describe("link", block)
        case {"type": str(kind)}:
            return _describe(f"{brief(kind, 40)} content, not shown", block)
    return "[unknown content, not shown]"


def _describe(kind: str, block: Json) -> str:
    facts = [brief(str(block[key]), 500) for key in ("name", "uri", "mimeType", "description") if block.get(key)]
    data = block.get("blob") or block.get("data")
    size = len(data.rstrip("=")) * 3 // 4 if isinstance(data, str) else block.get("size")
    facts += [f"{size} bytes"] if isinstance(size, int) else []
    return f"[{kind}: {', '.join(facts)}]" if facts else f"[{kind}]"


def _attach(images: list[Image], encoded: str) -> str:
    """Add the image under its true type, shrunk if it must be, and return the note that marks its place."""
    if len(images) == MAX_IMAGES:
        return f"[image, not shown: a result may hold {MAX_IMAGES}]"
    from PIL import Image as Pillow

    try:
        data = _without_bad_metadata(base64.b64decode(encoded.rpartition(",")[2]))  # Some servers send a data: URL.
        with Pillow.open(io.BytesIO(data), formats=(*ACCEPTED_FORMATS, "BMP", "TIFF")) as picture:
            (width, height), kind = picture.size, picture.format
            if width * height > MAX_IMAGE_PIXELS:
                return f"[image, not shown: {width}x{height} is too large]"
            picture.load()
            note = f"{width}x{height}"
            if kind not in ACCEPTED_FORMATS or len(data) > MAX_IMAGE_BYTES or max(width, height) > MAX_IMAGE_SIDE:
                shown = Pillow.new("RGB", picture.size, "white")
                shown.paste(layer := picture.convert("RGBA"), mask=layer)
                data, kind = _shrink(shown), "JPEG"
                note += f", shown at {shown.width}x{shown.height}"
    except Exception:  # Decoders fail in many ways, and none of them is our bug.
        return "[image, not shown: it is damaged, too large or of an unsupported type]"
    images.append(Image(media_type=f"image/{str(kind).lower()}", data=base64.b64encode(data).decode()))
    return f"[image {len(images)}: {note}]"


def _without_bad_metadata(data: bytes) -> bytes:
    """Browsers skip a PNG's optional chunk when its checksum is wrong, so such images go unnoticed and get served."""
    if not data.startswith(b"\x89PNG"):
        return data
    kept, at = bytearray(data[:8]), 8
    while chunk := data[at : at + 12 + int.from_bytes(data[at : at + 4])]:
        if not chunk[4:8].isalpha():
            return data
        if chunk[4:5].isupper() or zlib.crc32(chunk[4:-4]).to_bytes(4) == chunk[-4:]:
            kept += chunk
        at += len(chunk)
    return bytes(kept)


def _shrink(picture: Any) -> bytes:
    side = MAX_IMAGE_SIDE
    while True:
        picture.thumbnail((side, side))
        picture.save(buffer := io.BytesIO(), "JPEG", quality=85)
        if buffer.tell() <= MAX_IMAGE_BYTES:
            return buffer.getvalue()
        side = max(picture.size) * 3 // 4

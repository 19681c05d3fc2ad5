"""Sending a task's file. A model or a stranger chose its name and contents, so a browser may only save it."""

import re
from urllib.parse import quote

from fastapi.responses import StreamingResponse

from treadle.service.files import Download


def download_response(download: Download) -> StreamingResponse:
    file = download.file
    in_ascii = re.sub(r"[^A-Za-z0-9._ -]", "_", file.name)  # for clients that do not know `filename*`
    headers = {
        "Content-Length": str(file.size),
        "Content-Disposition": f"attachment; filename=\"{in_ascii}\"; filename*=UTF-8''{quote(file.name, safe='')}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(download.pieces, media_type="application/octet-stream", headers=headers)

"""A response as text that a model can read, or a picture that it can see."""

import html
import io
import re
import time
from dataclasses import dataclass, field

import httpx2
from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

from treadle_servers import documents

PDF_SECONDS = 20  # of CPU, after which the pages so far are given
_BINARY = re.compile(r"(image|audio|video|font)/(?!svg)|application/(zip|gzip|wasm|x-tar|vnd\.openxmlformats)")
_DECLARED_CHARSET = re.compile(rb"""(?i)<(?:meta[^>]*?charset|\?xml[^>]*?encoding)\s*=\s*["']?([\w-]+)""")
_USEFUL_HEADERS = ("location", "link", "retry-after")


@dataclass
class Page:
    method: str
    url: httpx2.URL
    response: httpx2.Response
    body: bytearray = field(default_factory=bytearray)
    cut: str | None = None  # Why the body is not whole.
    redirected: bool = False

    @property
    def is_pdf(self) -> bool:
        return documents.is_pdf(self.body)

    @property
    def picture_type(self) -> str | None:
        """None unless the body is a whole picture."""
        return None if self.cut else documents.picture_type(bytes(self.body[:2048]))


def render(page: Page) -> str:
    response = page.response
    lines = [f"HTTP {response.status_code} {response.reason_phrase}".strip()]
    if page.redirected:
        lines.append(f"Redirected to {page.url}")
    only_headers = page.method in ("HEAD", "OPTIONS")
    for name, value in response.headers.items():
        if name in _USEFUL_HEADERS or (only_headers and name != "set-cookie"):
            lines.append(f"{name}: {value}")
    if page.cut:
        lines.append(f"[Incomplete: stopped after {len(page.body):,} bytes; {page.cut}.]")
    return "\n".join(lines if page.method == "HEAD" else [*lines, "", _body(page)])


def is_declared_binary(response: httpx2.Response) -> bool:
    """Whether its type says that there is nothing to show, so that it need not be downloaded."""
    kind = _media_type(response)
    return bool(_BINARY.match(kind)) and kind not in (*documents.PICTURE_TYPES, "image/jpg")


def _body(page: Page) -> str:
    if page.picture_type:
        return f"[A picture: {page.picture_type}, {_size(page)}.]"
    if page.is_pdf:
        return _pdf_text(page)
    kind, text = _media_type(page.response), _decoded(page)
    if _BINARY.match(kind) or "\0" in text[:8192]:
        return f"[Binary content, not shown: {kind or 'type unknown'}, {_size(page)}.]"
    if _is_html(kind, text):
        return _markdown(text, str(page.url)) or "(the page has no text; it may need JavaScript)"
    return text or "(no body)"


def _pdf_text(page: Page) -> str:
    deadline, texts = time.process_time() + PDF_SECONDS, []
    try:
        pdf = documents.Pdf(io.BytesIO(page.body))
    except documents.UnreadablePdf as error:
        return f"[Not shown: application/pdf, {_size(page)}. {error}]"
    for number in range(1, pdf.page_count + 1):
        if time.process_time() > deadline:
            texts.append(f"[Pages {number}-{pdf.page_count} are not shown: reading took over {PDF_SECONDS} s.]")
            break
        texts.append(pdf.page(number))
    return "".join(texts) or "(the PDF has no pages)"


def _size(page: Page) -> str:
    length = str(len(page.body)) if page.body and not page.cut else page.response.headers.get("content-length", "")
    return f"{int(length):,} bytes" if length.isdecimal() else "size unknown"


def _is_html(media_type: str, text: str) -> bool:
    if media_type:
        return media_type in ("text/html", "application/xhtml+xml")
    return bool(re.match(r"(?i)\s*<(!doctype )?html", text))


def _decoded(page: Page) -> str:
    declared = _DECLARED_CHARSET.search(page.body[:4096]) if "ml" in _media_type(page.response) else None
    charset = page.response.charset_encoding or (declared[1].decode() if declared else "utf-8")
    try:
        # Python would take punycode as a charset, and spend quadratic time on it.
        return page.body.decode(charset.lower().replace("punycode", "ascii"), "replace").removeprefix("\ufeff")
    except (LookupError, ValueError):
        return page.body.decode(errors="replace")


def _markdown(source: str, url: str) -> str:
    options = ConversionOptions(
        base_url=url,
        extract_metadata=False,
        compact_tables=True,
        inline_data_media="alt_text_only",
        preprocessing=PreprocessingOptions(remove_forms=False),  # Some sites wrap a whole page in one.
    )
    try:
        result = convert(source.encode(errors="replace").decode(), options)
    except Exception as error:  # The converter's errors share no narrower base.
        return f"[Left as HTML, since it could not be converted: {error}]\n{source}"
    text = (result.content or "").strip()
    found = re.search(r"(?i)<title>([^<]{1,300})<", source)
    title = " ".join(html.unescape(found[1]).split()) if found else ""
    notes = [f"[{warning.message}]" for warning in result.warnings[:1]]
    return "\n\n".join(filter(None, [f"Title: {title}" if title not in text[:500] else "", *notes, text]))


def _media_type(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()

"""Signing in to the dashboard, and out."""

from __future__ import annotations

import base64
import hashlib
from contextlib import suppress
from pathlib import Path
from string import Template
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from treadle.api.callers import Caller, bearer
from treadle.config.settings import Dashboard
from treadle.errors import TooManyGuesses, Unauthorized
from treadle.web.bodies import read_body
from treadle.web.credentials import Credentials, Form
from treadle.web.guard import POLICY, cookie_name
from treadle.web.signed_tokens import LIFETIME_SECONDS

HERE = Path(__file__).parent
MAX_FORM_BYTES = 16 * 1024


class Entrance:
    def __init__(self, settings: Dashboard, credentials: Credentials) -> None:
        self._credentials, self._cookie = credentials, cookie_name(settings)
        self._secure = settings.base_url.startswith("https:")
        self._index, self._form = (Template((HERE / name).read_text("utf-8")) for name in ("index.html", "login.html"))
        style, script = (_inline(tag, self._form.substitute(problem="")) for tag in ("style", "script"))
        self._form_policy = {"Content-Security-Policy": f"{POLICY}; img-src data:; {style}; {script}"}

    async def enter(self, request: Request) -> Response:
        """The form posts to the address that it was shown at, so a link's `#/…` outlives signing in."""
        try:
            return await (self._take_form(request) if request.method == "POST" else self._open_page(request))
        except TooManyGuesses as error:
            return self._ask(str(error), error.status, {"Retry-After": str(error.retry_after_seconds)})

    async def leave(self, request: Request) -> Response:
        return self._with_cookie(Response(status_code=204), "", 0)

    async def _take_form(self, request: Request) -> Response:
        form = parse_qs((await read_body(request, MAX_FORM_BYTES)).decode(errors="replace"))
        caller = await self._holder(request, form.get("token", [""])[0].strip(), "token")
        return self._welcome(caller) if caller else self._ask("That is not the token, or it has been revoked.")

    async def _open_page(self, request: Request) -> Response:
        link = request.query_params.get("login", "")
        if caller := await self._holder(request, link, "login"):
            return self._welcome(caller)
        if shown := bearer(request):
            caller = await self._holder(request, shown, "token", "api")
        else:
            caller = await self._holder(request, request.cookies.get(self._cookie, ""), "pages")
        if caller:
            return HTMLResponse(self._index.substitute(api_pass=""))
        return self._ask("That link has expired, or is for another daemon." if link else "")

    async def _holder(self, request: Request, shown: str, *forms: Form) -> Caller | None:
        with suppress(Unauthorized):
            return await self._credentials.identify(request, shown, *forms)
        return None

    def _welcome(self, caller: Caller) -> Response:
        page = HTMLResponse(self._index.substitute(api_pass=self._credentials.stand_in(caller, "api")))
        return self._with_cookie(page, self._credentials.stand_in(caller, "pages"), LIFETIME_SECONDS["pages"])

    def _ask(self, problem: str, status: int = 401, headers: dict[str, str] | None = None) -> Response:
        headers = self._form_policy | (headers or {"WWW-Authenticate": "Bearer"})
        return HTMLResponse(self._form.substitute(problem=problem), status, headers)

    def _with_cookie(self, response: Response, value: str, seconds: int) -> Response:
        # Lax, so that a link in a notification works. With no path, it keeps to whatever prefix a proxy adds.
        response.set_cookie(self._cookie, value, seconds, path=None, secure=self._secure, httponly=True, samesite="lax")
        return response


def _inline(tag: str, page: str) -> str:
    """The part of a policy that allows the page's one inline style or script, and no other."""
    text = page.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]
    return f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

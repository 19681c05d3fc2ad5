"""Who gets in. Browsers send a cookie to every port of a host, so it opens only the pages, which hold no data.

Data and actions need a bearer, which no other site can make a browser send. That is the defence against CSRF.
"""

from __future__ import annotations

import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from treadle.api.callers import bearer, refusal, serving_as
from treadle.config.settings import Dashboard, host_and_port
from treadle.errors import Forbidden, TreadleError
from treadle.service.tokens import Tokens
from treadle.web.credentials import Credentials

POLICY = "default-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
HEADERS = {
    "Content-Security-Policy": f"{POLICY}; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",  # With no-referrer, the sign-in form would be sent with `Origin: null`.
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
ENTRANCES = ("/", "/logout")  # They judge for themselves.


class Guard:
    def __init__(self, app: ASGIApp, settings: Dashboard, credentials: Credentials, tokens: Tokens) -> None:
        self._app, self._credentials, self._tokens, self._cookie = app, credentials, tokens, cookie_name(settings)
        public = urlsplit(settings.base_url.lower())
        self._names = {"localhost", host_and_port(settings.listen)[0].lower(), public.hostname}
        default_port = ":443" if public.scheme == "https" else ":80"
        self._origin = f"{public.scheme}://{public.netloc.removesuffix(default_port)}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        static = scope["path"].startswith("/static/")

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in (HEADERS | {"Cache-Control": "private, no-cache"} if static else HEADERS).items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            app = await self._admitted(Request(scope), static)
        except TreadleError as error:
            app = refusal(error)
        await app(scope, receive, with_headers)

    async def _admitted(self, request: Request, static: bool) -> ASGIApp:
        """What serves the request. Raises if nothing may."""
        path, shown = request.scope["path"], bearer(request)
        if path == "/healthz":
            return self._app
        self._check_site(request.headers.get("host", ""), request.headers.get("origin"))
        if path in ENTRANCES:
            return self._app
        if static and not shown:
            caller = await self._credentials.identify(request, request.cookies.get(self._cookie, ""), "pages")
        else:
            caller = await self._credentials.identify(request, shown, "token", "api")
        return serving_as(caller, self._app, self._tokens)

    def _check_site(self, host: str, origin: str | None) -> None:
        if not self._is_ours(host):
            raise Forbidden("The dashboard does not answer to this host name. Set [dashboard] url to its address.")
        if origin not in (None, self._origin, f"http://{host}", f"https://{host}"):
            raise Forbidden("The request came from another site. Behind a proxy, set [dashboard] url.")

    def _is_ours(self, host: str) -> bool:
        """Any address will do, since DNS rebinding needs a name; and any port, for the sake of tunnels."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False


def cookie_name(settings: Dashboard) -> str:
    return f"treadle-{host_and_port(settings.listen)[1]}"  # Two daemons on one host must not share it.

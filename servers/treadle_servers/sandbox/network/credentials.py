"""Which requests carry the operator's headers: reads, and writes to the URLs that the operator has named.

Whatever a server might take for another method or another path gets none.
"""

import re
from enum import Enum, auto
from urllib.parse import unquote

import h11

from treadle_servers.sandbox.network.destinations import Url
from treadle_servers.sandbox.network.peers import has_body, header
from treadle_servers.sandbox.network.reports import Refused, config_line

MAX_REPOSITORIES = 10_000

_OVERRIDING_HEADER = re.compile(rb"x.(.*method.*|.*override.*|original.*|rewrite.*|forwarded.*|host)|forwarded")
_OVERRIDING_PARAMETER = re.compile(r"(?:^|[&;])(?:[_.$ +]+(?:http)?method|[\w.-]*method.override|x.http.method)\b")
_NOT_PLAIN = re.compile(r"/\.[. ]*(?:/|$)|//|[\\;%?#\x00-\x1f\x7f]")  # in a path whose escapes have been undone
_FETCH, _PUSH = "git-upload-pack", "git-receive-pack"


class Kind(Enum):
    READ = auto()
    NAMED_WRITE = auto()  # under one of `write_urls`
    OTHER_WRITE = auto()
    AMBIGUOUS = auto()  # a server could take it for something else


class CredentialRules:
    def __init__(self, write_urls: tuple[str, ...], reads_only: bool) -> None:
        self._written, self._reads_only = write_urls, reads_only
        self._write_urls = [] if reads_only else [Url.parse(text.strip()) for text in write_urls]
        self._repositories: set[str] = set()  # URLs that their servers have said are git repositories

    def kind_of(self, request: h11.Request, url: Url) -> Kind:
        if _overrides(request, url):
            return Kind.AMBIGUOUS
        if self._is_read(request, url):
            return Kind.READ
        if not _is_plain(url) or request.method == b"TRACE":
            return Kind.AMBIGUOUS
        return Kind.NAMED_WRITE if any(_is_under(url, named) for named in self._write_urls) else Kind.OTHER_WRITE

    def learn(self, url: Url, response: h11.Response) -> None:
        """A fetch begins by listing a repository's refs. Only there does the POST that follows count as a read."""
        listed_refs = header(response, b"content-type").startswith(f"application/x-{_FETCH}-advertisement")
        if listed_refs and url.path.endswith("/info/refs") and len(self._repositories) < MAX_REPOSITORIES:
            self._repositories.add(url.origin + url.path.removesuffix("/info/refs"))

    def why_withheld(self, kind: Kind, url: Url) -> Refused:
        host = str(url.destination)
        if kind is Kind.AMBIGUOUS:
            return Refused(host, "no credentials go with a request that overrides its method or disguises its path")
        place = url.origin + url.path[:500].removesuffix("/info/refs").removesuffix(f"/{_PUSH}")
        if self._reads_only:
            return Refused(host, f"a write to {place} gets no credentials, as none does in a verifier or a trial")
        reason = f"a write to {place} gets no credentials, and the server turned it down without them"
        return Refused(host, reason, config_line("write_urls", self._written, place))

    def _is_read(self, request: h11.Request, url: Url) -> bool:
        if request.method in (b"GET", b"HEAD"):
            return not has_body(request) and not _is_push(url)
        return (
            request.method == b"POST"
            and header(request, b"content-type") == f"application/x-{_FETCH}-request"
            and url.target.endswith(f"/{_FETCH}")
            and str(url).removesuffix(f"/{_FETCH}") in self._repositories
            and _is_plain(url)
        )


def is_repeatable(request: h11.Request, url: Url) -> bool:
    """HTTP says so of these methods, and a push names the commit that it expects each ref to be at."""
    return request.method in (b"GET", b"HEAD", b"OPTIONS", b"PUT", b"DELETE") or url.path.endswith(f"/{_PUSH}")


def _is_push(url: Url) -> bool:
    """A push begins with a GET too."""
    return _PUSH in unquote(url.query).lower() or unquote(url.path).lower().endswith(f"/{_PUSH}")


def _overrides(request: h11.Request, url: Url) -> bool:
    in_header = any(_OVERRIDING_HEADER.fullmatch(name) for name, _ in request.headers)
    return in_header or bool(_OVERRIDING_PARAMETER.search(unquote(url.query).lower()))


def _is_plain(url: Url) -> bool:
    """Whether every server would agree on which folder the path is in."""
    try:
        return not _NOT_PLAIN.search(unquote(url.path, errors="strict"))
    except UnicodeError:
        return False


def _is_under(url: Url, named: Url) -> bool:
    return url.origin == named.origin and f"{url.path}/".startswith(f"{named.path.rstrip('/')}/")


def problem_with_write_url(text: str) -> str | None:
    try:
        url = Url.parse(text.strip())
    except ValueError:
        url = None
    if url and _is_plain(url) and not re.search(r"[*?\s]", url.target):
        return None
    # It is not quoted, as people paste URLs that hold a token.
    return (
        'should be a URL with no user name, "*" or query, such as "https://git.example.com/team/app.git". '
        "It covers every path below it"
    )

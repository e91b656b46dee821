"""Who may use the page: a browser on this machine, or at the end of a tunnel to it, that knows the token."""

import re
import secrets
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # a tunnel may have any port
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; form-action 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass
class Guard:
    """Lets through only what lies under /`token`/. A cookie would also be sent to every other local server."""

    app: ASGIApp
    token: str
    # Works once, in place of the token. It is what the browser is started with, as all users can see a command line.
    ticket: str | None = field(default_factory=lambda: secrets.token_urlsafe(24))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        await (self._answer_instead(scope) or self.app)(scope, receive, send_with_headers)

    def _answer_instead(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not _LOCAL_HOST.fullmatch(host) or headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("This page answers only at 127.0.0.1 or localhost, and only to itself.", 403)
        given = scope["path"].removeprefix("/").partition("/")[0].encode(errors="replace")
        if self.ticket and secrets.compare_digest(given, self.ticket.encode()):
            self.ticket = None
            return RedirectResponse(f"/{self.token}/")
        if not secrets.compare_digest(given, self.token.encode()):
            return PlainTextResponse("Open the whole address that `maskmatch label` printed.", 403)
        return None

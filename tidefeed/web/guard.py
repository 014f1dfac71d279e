"""Who may call the web role, and what a browser may do with its answers.

Without a token it listens on loopback, where any page open in the operator's browser can reach it. Such a
page cannot send JSON without a preflight, which is never granted, and under its own name for 127.0.0.1 (DNS
rebinding) it fails the Host check. With a token, the token is the check.
"""

import asyncio
import base64
import binascii
import hashlib
import hmac
from typing import Any

import msgspec
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tidefeed.web.address import is_loopback

OPEN_PATHS = ("/healthz", "/readyz")
_BODY_S = 30
# Plotly styles its charts inline. Scripts are only the two files served here.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
]
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="tidefeed", charset="UTF-8", Bearer realm="tidefeed"'}


def as_json(value: Any, status: int = 200, headers: Any = None) -> Response:
    headers = {"Cache-Control": "no-store", **(headers or {})}
    return Response(msgspec.json.encode(value), status, headers, "application/json")


class Problem(msgspec.Struct):
    error: str


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._digest = hashlib.sha256(token.encode()).digest() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if self._digest is None:
            if not is_loopback(_host_name(headers.get("host", ""))):
                problem = "without web.token, only localhost or a loopback address is served as Host"
                return as_json(Problem(problem), 403)
        elif scope["path"] not in OPEN_PATHS:
            # Digests have one length, so the time taken does not tell the token's.
            given = hashlib.sha256(_credential(headers.get("authorization", ""))).digest()
            if not hmac.compare_digest(given, self._digest):
                problem = "send web.token as `Authorization: Bearer TOKEN`, or as a browser's password"
                return as_json(Problem(problem), 401, _CHALLENGE)
        return None


def _host_name(host: str) -> str:
    name, colon, port = host.rpartition(":")
    return (name if colon and port.isdecimal() else host).removeprefix("[").removesuffix("]")


def _credential(authorization: str) -> bytes:
    scheme, _, value = authorization.encode("latin-1").partition(b" ")
    if scheme.lower() == b"bearer":
        return value.strip()
    try:
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == b"basic" else b""
    except binascii.Error:
        return b""


async def read_json(request: Request, limit: int) -> bytes:
    """The body of a POST. No more than `limit` bytes of it are ever held."""
    headers = request.headers
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "send the body with `Content-Type: application/json`")
    too_large = HTTPException(413, f"the body is over the limit of {limit:,} bytes")
    if int(headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_S):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"the body did not arrive within {_BODY_S} s") from None
    return bytes(body)

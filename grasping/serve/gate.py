"""`Gate` checks every request before its body is read: who sent it, how large it is, and how busy the server is."""

import asyncio
import base64
import contextlib
import ipaddress
import secrets
from http import HTTPStatus
from urllib.parse import urlsplit

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Together these two bound the memory that the bodies of requests can take.
MOST_MEGABYTES = 32  # [MB] The largest body of one request.
MOST_REQUESTS = 32  # How many requests may be under way at once.
_LONGEST_PAUSE = 10.0  # [s] A client that stops in the middle of a request loses its place after this long.


class Gate:
    """ASGI middleware that refuses a request, or passes it on to the routes."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token
        self._under_way = 0  # Only the event loop's thread changes this, so it needs no lock.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_in_time() -> Message:
            try:
                return await asyncio.wait_for(receive(), _LONGEST_PAUSE)
            except TimeoutError:
                raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, "the rest of the request did not come.") from None

        headers = Headers(scope=scope)
        try:
            self._check_sender(headers)
            self._check_load(headers)
        except HTTPException as error:
            await _refuse(error, receive, send)
            return
        self._under_way += 1
        try:
            await self._app(scope, receive_in_time, send)
        finally:
            self._under_way -= 1

    def _check_sender(self, headers: Headers) -> None:
        if self._token is None:  # Any web page can make a browser on this machine send us requests.
            is_local = _is_local(f"//{headers.get('host', '')}") and _is_local(headers.get("origin", "//localhost"))
            refuse_unless(is_local, HTTPStatus.FORBIDDEN, "without a token, only localhost is served.")
        elif not secrets.compare_digest(_token_in(headers.get("authorization", "")), self._token.encode()):
            cause = "send the token as `Authorization: Bearer TOKEN`, or as the password in a browser."
            raise HTTPException(HTTPStatus.UNAUTHORIZED, cause, {"WWW-Authenticate": 'Basic realm="grasping"'})

    def _check_load(self, headers: Headers) -> None:
        refuse_unless("transfer-encoding" not in headers, HTTPStatus.LENGTH_REQUIRED, "state the Content-Length.")
        fits = int(headers.get("content-length", 0)) <= MOST_MEGABYTES * 10**6
        refuse_unless(fits, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a request may have at most {MOST_MEGABYTES} MB.")
        has_room = self._under_way < MOST_REQUESTS
        refuse_unless(has_room, HTTPStatus.TOO_MANY_REQUESTS, f"{MOST_REQUESTS} requests are under way. Try again.")


async def _refuse(error: HTTPException, receive: Receive, send: Send) -> None:
    """Answer at once, and throw the body away for a while. Most clients read no answer until they have sent it all."""
    answer = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    await send({"type": "http.response.start", "status": answer.status_code, "headers": answer.raw_headers})
    await send({"type": "http.response.body", "body": answer.body, "more_body": True})
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LONGEST_PAUSE):
            while (await receive()).get("more_body"):
                pass
    await send({"type": "http.response.body"})


def refuse_unless(condition: object, status: HTTPStatus, cause: str) -> None:
    if not condition:
        raise HTTPException(status, cause)


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _is_local(url: str) -> bool:
    with contextlib.suppress(ValueError):
        return is_loopback(urlsplit(url).hostname or "")
    return False


def _token_in(authorization: str) -> bytes:
    """Take the token out of a Bearer header, or the password out of a browser's Basic one."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() != "basic":
        return value.encode()
    with contextlib.suppress(ValueError):
        return base64.b64decode(value).partition(b":")[2]
    return b""

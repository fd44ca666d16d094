"""What every request must pass before its content is looked at: who sent it, its size, and how busy we are."""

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

# Why a request is turned down.


def refuse_unless(condition: object, status: HTTPStatus, cause: str) -> None:
    if not condition:
        raise HTTPException(status, cause)


# What every request must pass before its content is looked at: who sent it, its size, and how busy we are.

MOST_MEGABYTES, MOST_REQUESTS, SILENCE_SECONDS = 32, 32, 10.0


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Gate:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token, self._open = app, token, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def in_time() -> Message:
            try:
                return await asyncio.wait_for(receive(), SILENCE_SECONDS)
            except TimeoutError:
                raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, "the rest of the request did not come.") from None

        try:
            self._check(Headers(scope=scope))
        except HTTPException as error:
            await JSONResponse({"detail": error.detail}, error.status_code, error.headers)(scope, receive, send)
            return
        self._open += 1
        try:
            await self._app(scope, in_time, send)
        finally:
            self._open -= 1

    def _check(self, headers: Headers) -> None:
        if self._token is None:  # Any web page can make a browser on this machine send us requests.
            is_local = _is_local(f"//{headers.get('host', '')}") and _is_local(headers.get("origin", "//localhost"))
            refuse_unless(is_local, HTTPStatus.FORBIDDEN, "without a token, only localhost is served.")
        elif not secrets.compare_digest(_token_in(headers.get("authorization", "")), self._token.encode()):
            cause = "send the token as `Authorization: Bearer TOKEN`, or as the password in a browser."
            raise HTTPException(HTTPStatus.UNAUTHORIZED, cause, {"WWW-Authenticate": 'Basic realm="grasping"'})
        refuse_unless("transfer-encoding" not in headers, HTTPStatus.LENGTH_REQUIRED, "state the Content-Length.")
        fits = int(headers.get("content-length", 0)) <= MOST_MEGABYTES * 10**6
        refuse_unless(fits, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a request may have at most {MOST_MEGABYTES} MB.")
        has_room = self._open < MOST_REQUESTS
        refuse_unless(has_room, HTTPStatus.TOO_MANY_REQUESTS, f"{MOST_REQUESTS} requests are under way. Try again.")


def _is_local(url: str) -> bool:
    with contextlib.suppress(ValueError):
        return is_loopback(urlsplit(url).hostname or "")
    return False


def _token_in(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() != "basic":
        return value.encode()
    with contextlib.suppress(ValueError):
        return base64.b64decode(value).partition(b":")[2]
    return b""

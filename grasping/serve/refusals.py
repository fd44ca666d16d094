"""Why a request is turned down."""

from http import HTTPStatus

from fastapi import HTTPException


def refuse_unless(condition: object, status: HTTPStatus, cause: str) -> None:
    if not condition:
        raise HTTPException(status, cause)

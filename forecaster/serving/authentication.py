"""Access control: a request needs the bearer token or, if no token is set, must come from a local program."""

import hmac
import ipaddress
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from fastapi import Request, Response

from forecaster.errors import InputError
from forecaster.serving.api_description import DOCS_PATH, HEALTH_PATH, build_docs_response
from forecaster.serving.responses import build_error_response

TOKEN_VARIABLE = "FORECASTER_TOKEN"
HOST_HEADER_PATTERN = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d+)?")


def is_loopback(host: str) -> bool:
    """Test `host` without a DNS lookup, because the owner of a name controls what it resolves to."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_access_token(host: str, environment: Mapping[str, str]) -> str | None:
    """Return the token in `environment`, or None. Raise `InputError` if there is none and `host` is not loopback."""
    token = environment.get(TOKEN_VARIABLE, "").strip()
    if not token and not is_loopback(host):
        raise InputError(
            f'--host is "{host}", which other machines may reach. Set {TOKEN_VARIABLE} to a long secret, for clients '
            "to send as a bearer token, or leave out --host."
        )
    return token or None


class AuthenticationMiddleware:
    """Runs before all routes, so that no route is left unprotected and no unauthorized body is read."""

    def __init__(self, app: Callable[..., Awaitable[None]], token: str | None) -> None:
        self.app = app
        self.token = token

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        error_response = None
        if scope["type"] == "http":
            error_response = (
                _check_bearer_token(Request(scope), self.token) if self.token else _check_local_request(Request(scope))
            )
        await (error_response or self.app)(scope, receive, send)


def has_valid_token(request: Request, token: str) -> bool:
    scheme, _, client_token = request.headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(
        client_token.strip().encode("latin-1"), os.fsencode(token)
    )


def _check_bearer_token(request: Request, token: str) -> Response | None:
    """Return a 401 response, unless `request` has `token` or is a health check."""
    if has_valid_token(request, token) or request.scope["path"] == HEALTH_PATH:
        return None
    headers = {"WWW-Authenticate": "Bearer"}
    # A browser cannot add the header when it opens a page, so this response is the page that asks for the token.
    if request.scope["path"] == DOCS_PATH:
        return build_docs_response(401, headers)
    message = f'The token is missing or wrong. Send the header "Authorization: Bearer TOKEN", or open {DOCS_PATH}.'
    return build_error_response(401, message, headers)


def _check_local_request(request: Request) -> Response | None:
    """Return an error response for what a web page can send to loopback: DNS rebinding, or a cross-site form."""
    host = HOST_HEADER_PATTERN.fullmatch(request.headers.get("host", ""))
    if not host or not is_loopback(host[1] or host[2]):
        return build_error_response(
            403, f"The Host header is not loopback. Use localhost, or give the server a {TOKEN_VARIABLE}."
        )
    content_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if request.method == "POST" and content_type != "application/json":
        return build_error_response(415, 'The body must be JSON. Send the header "Content-Type: application/json".')
    return None

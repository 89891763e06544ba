"""The FastAPI application and its routes."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse

from forecaster.errors import ForecasterError, InputError, describe_user_code_error
from forecaster.serving.api_description import DOCS_PATH, HEALTH_PATH, build_api_description, build_docs_response
from forecaster.serving.authentication import AuthenticationMiddleware, has_valid_token
from forecaster.serving.model_reloader import ModelReloader
from forecaster.serving.request_parsing import MAX_BODY_BYTES, REQUEST_SCHEMA, parse_request_body
from forecaster.serving.responses import (
    ERROR_SCHEMA,
    FORECAST_SCHEMA,
    build_error_response,
    build_forecast_response,
    build_json_response,
    build_report_response,
    sanitize_message,
)

WORKER_THREAD_COUNT = 2
"""Forecasts mostly hold the GIL, so more threads would only keep more request tables in memory."""
BODY_TOO_LARGE_MESSAGE = (
    f"The body is larger than {MAX_BODY_BYTES // 1_000_000} MB, the limit. Send only the rows that the run lacks."
)


def build_app(reloader: ModelReloader, token: str | None) -> FastAPI:
    """Build the application that serves `reloader.model`. If `token` is None, only loopback hosts are allowed."""
    app = FastAPI(title="forecaster", version=version("forecaster"), openapi_url=None, redirect_slashes=False)
    app.add_middleware(AuthenticationMiddleware, token=token)
    for status in (404, 405):
        app.add_exception_handler(status, _handle_unknown_route)
    executor = ThreadPoolExecutor(WORKER_THREAD_COUNT)

    @app.post(
        "/predict",
        openapi_extra={
            "requestBody": _describe_json_body("Every key is optional.", REQUEST_SCHEMA) | {"required": True}
        },
        responses={
            200: _describe_json_body("The rows that `forecast predict --json` gives.", FORECAST_SCHEMA),
            413: _describe_json_body(BODY_TOO_LARGE_MESSAGE, ERROR_SCHEMA),
            422: _describe_json_body(
                "The request is invalid. The message names the field and the remedy.", ERROR_SCHEMA
            ),
        },
    )
    async def predict(request: Request) -> Response:
        """Forecast past the end of the run's data, or of newer `data`, or from an earlier `origin`."""
        body = await _read_body(request)
        if isinstance(body, Response):
            return body
        return await asyncio.wrap_future(executor.submit(_handle_forecast_request, reloader, body))

    @app.get(HEALTH_PATH)
    async def health(request: Request) -> Response:
        """Requires no token. The response names the run, unless the server has a token and the request lacks it."""
        is_authorized = not token or has_valid_token(request, token)
        return build_json_response({"status": "ok"} | ({"run": reloader.model.run.path.name} if is_authorized else {}))

    @app.get("/", response_class=HTMLResponse)
    def report() -> Response:
        """The run's report."""
        return build_report_response(reloader.model.run)

    @app.get("/openapi.json", include_in_schema=False)
    def get_api_description() -> Response:
        return build_json_response(describe_run(reloader.model.run.path))

    @lru_cache(maxsize=1)
    def describe_run(run_path: Path) -> dict[str, Any]:
        """`run_path` is only the cache key: the example costs a forecast, so it is built once for each run."""
        return build_api_description(app, reloader.model, token is not None)

    @app.get(DOCS_PATH, include_in_schema=False)
    async def get_docs_page() -> Response:
        return build_docs_response()

    return app


def _describe_json_body(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


async def _handle_unknown_route(request: Request, error: Any) -> Response:
    return build_error_response(
        error.status_code, "The routes are POST /predict, and GET /health, / and /docs.", error.headers
    )


async def _read_body(request: Request) -> bytes | Response:
    """Return the body, or an error response. A chunked body declares no length, so received bytes are counted."""
    if (content_length := request.headers.get("content-length", "")).isdecimal() and int(
        content_length
    ) > MAX_BODY_BYTES:
        return build_error_response(413, BODY_TOO_LARGE_MESSAGE)
    body = bytearray()
    while (message := await request.receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES:
            return build_error_response(413, BODY_TOO_LARGE_MESSAGE)
        if not message.get("more_body"):
            return bytes(body)
    return build_error_response(400, "The connection closed before the body's end.")


def _handle_forecast_request(reloader: ModelReloader, body: bytes) -> Response:
    model = reloader.model
    try:
        return build_forecast_response(model.compute_prediction(**parse_request_body(body)), model.run)
    except ForecasterError as error:
        return build_error_response(
            422 if isinstance(error, InputError) else 500, sanitize_message(str(error), model.run)
        )
    except Exception as error:
        reloader.log_message(f"A request failed: {describe_user_code_error(error)}")
        return build_error_response(500, "The forecast failed. The server's log says why.")

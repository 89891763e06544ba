"""The OpenAPI description of the served run, and the page that displays it."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Response
from fastapi.openapi.utils import get_openapi

from forecaster.errors import format_count, format_list
from forecaster.serving.example_request import build_example_request
from forecaster.workflows.load import Forecaster

DOCS_PATH = "/docs"
HEALTH_PATH = "/health"
SECURITY_SCHEME_NAME = "bearerAuth"


def build_api_description(app: FastAPI, model: Forecaster, requires_token: bool) -> dict[str, Any]:
    """Return the OpenAPI document of `app`, with the name of the run of `model` and an example that it answers."""
    experiment = model.run.experiment
    description = (
        f"Serves the run {model.run.path.name}: the model {experiment.model.label}, which forecasts "
        f"{format_list(experiment.target)} {format_count(experiment.horizon, 'step')} ahead."
    )
    document = get_openapi(title=app.title, version=app.version, description=description, routes=app.routes)
    document["info"]["x-run"] = model.run.path.name
    request_body = document["paths"]["/predict"]["post"]["requestBody"]
    request_body["content"]["application/json"]["example"] = build_example_request(model)
    document["components"] = {"securitySchemes": {SECURITY_SCHEME_NAME: {"type": "http", "scheme": "bearer"}}}
    if requires_token:
        document["security"] = [{SECURITY_SCHEME_NAME: []}]
        document["paths"][HEALTH_PATH]["get"]["security"] = []
    return document


def build_docs_response(status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Return the page of the API. It holds nothing of the run: its script fetches that, with any token."""
    page, policy = _load_docs_page()
    return Response(page, status, {"Content-Security-Policy": policy, **(headers or {})}, "text/html")


@cache
def _load_docs_page() -> tuple[str, str]:
    """Return the page with its script inlined, and a policy that lets it run only that and call only this server."""
    assets = files("forecaster.serving") / "assets"
    script = (assets / "docs.js").read_text("utf-8")
    digest = b64encode(sha256(script.encode()).digest()).decode()
    sources = f"script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'"
    policy = f"default-src 'none'; {sources}; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    return (assets / "docs.html").read_text("utf-8").replace("/* docs.js */", script), policy

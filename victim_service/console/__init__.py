"""The operator's console: static files that call the admin API with the admin key."""

from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

from victim_service.api.admin import require_admin
from victim_service.api.refusals import Refusal
from victim_service.ledger.accounts import Accounts

_FOLDER = Path(__file__).parent
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; form-action 'none'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


def add_console(app: FastAPI, accounts: Accounts) -> None:
    page = (_FOLDER / "index.html").read_text("utf-8")
    app.mount("/console", StaticFiles(directory=_FOLDER / "static"))

    @app.get("/", include_in_schema=False)
    def home() -> RedirectResponse:
        return RedirectResponse("/admin")

    @app.get("/admin", include_in_schema=False)
    @app.get("/admin/", include_in_schema=False)
    def console(request: Request) -> HTMLResponse:
        # The page holds no data. A browser gets it as the body of a 401, and signs in from it.
        try:
            require_admin(accounts, request)
        except Refusal as refusal:
            return HTMLResponse(page, refusal.reason.status, _HEADERS | refusal.headers)
        return HTMLResponse(page, headers=_HEADERS)

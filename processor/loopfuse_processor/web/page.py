"""The page: HTML made here from the Console's answers. Every name on it is a stranger's text."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from loopfuse_core.verdict import Action, Verdict
from loopfuse_processor.console import Console, Problem
from loopfuse_processor.records import Incident, SessionSummary, SessionView
from loopfuse_processor.web import drawings, formats

LATEST_INCIDENTS = 10
INCIDENTS_A_PAGE = 50

_HERE = Path(__file__).parent
_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(formats.FILTERS)

View = Callable[[Console, Request], Awaitable[Response]]


def routes(console: Console) -> list[BaseRoute]:
    def route(path: str, view: View, method: str = "GET") -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                return await view(console, request)
            except Problem as problem:
                return _render(request, "problem.html", problem.status, problem=problem)

        return Route(path, endpoint, methods=[method], name=path)

    return [
        route("/", _overview),
        route("/incidents", _incidents),
        route("/incidents/{id}", _incident),
        route("/session", _session),
        route("/session/stop", _stop, "POST"),
        route("/session/resume", _resume, "POST"),
        Mount("/static", StaticFiles(directory=_HERE / "static")),
    ]


async def _overview(console: Console, request: Request) -> Response:
    order, status, incidents = request.query_params.get("order", "risk"), console.status(), None
    if not status.store_error:
        with suppress(Problem):  # Live sessions matter most when the store is failing.
            incidents = (await console.incidents(LATEST_INCIDENTS)).incidents
    sessions = await console.sessions(order)
    return _render(
        request, "overview.html", status=status, sessions=sessions, order=order, incidents=incidents
    )


async def _incidents(console: Console, request: Request) -> Response:
    query = request.query_params
    search = {name: query[name] for name in ("rule", "service", "session") if query.get(name)}
    page = await console.incidents(INCIDENTS_A_PAGE, query.get("before"), **search)
    return _render(request, "incidents.html", page=page, search=search)


async def _incident(console: Console, request: Request) -> Response:
    found = await console.incident(request.path_params["id"])
    incident = found.incident
    return _render_session(request, incident.summary, found.session, incident.verdict, incident)


async def _session(console: Console, request: Request) -> Response:
    view = await console.session(*_named(request), signed="unsigned" not in request.query_params)
    store_error = console.status().store_error
    return _render_session(request, view.summary, view, _in_force(view), store_error=store_error)


async def _stop(console: Console, request: Request) -> Response:
    outcome = await console.stop(*_named(request))
    return _see_session(outcome.scope, outcome.session)


async def _resume(console: Console, request: Request) -> Response:
    outcome = await console.resume(*_named(request))
    return _see_session(outcome.scope, outcome.session)


def _named(request: Request) -> tuple[str, str | None]:
    return request.query_params.get("id", ""), request.query_params.get("scope")


def _see_session(scope: str, id: str) -> Response:
    return RedirectResponse("/session?" + urlencode({"scope": scope, "id": id}), 303)


def _in_force(view: SessionView) -> Verdict | None:
    """The stop to put at the top. One that was lifted is only history."""
    stops = [verdict for verdict in view.verdicts if verdict.action is Action.STOP]
    if stops and (view.summary.stop or (not stops[-1].enforced and view.summary.risk >= 1)):
        return stops[-1]
    return None


def _render_session(
    request: Request,
    about: SessionSummary,
    view: SessionView | None,
    headline: Verdict | None,
    incident: Incident | None = None,
    store_error: str | None = None,
) -> Response:
    view = view or SessionView(about)
    return _render(
        request,
        "session.html",
        about=about,
        view=view,
        headline=headline,
        incident=incident,
        store_error=store_error,
        timeline=drawings.timeline(view.timeline, view.verdicts),
        graph=drawings.call_graph(view.timeline),
        curve=drawings.cost_curve(view.cost_curve, view.verdicts),
    )


def _render(request: Request, template: str, code: int = 200, **values: Any) -> Response:
    return HTMLResponse(_templates.get_template(template).render(request=request, **values), code)

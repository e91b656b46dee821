"""The page's routes, and a server for them on the loopback interface."""

import mimetypes
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import uvicorn
from fastapi import Body, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from maskmatch_cli.console import printable
from maskmatch_cli.data.items import Unreadable
from maskmatch_cli.errors import UserError
from maskmatch_cli.labeling.access import Guard
from maskmatch_cli.labeling.requests import AnyEdit, Browse
from maskmatch_cli.labeling.session import Session
from maskmatch_cli.recipe.fields import Effort

_HOST = "127.0.0.1"
_SIDES = {"small": 192, "medium": 768, "large": 3072}
_REPORT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"

mimetypes.add_type("text/javascript", ".js")  # Windows' registry may call it plain text, which browsers refuse


class Addresses(NamedTuple):
    page: str
    once: str  # leads to the page, a single time


@contextmanager
def serving(session: Session, port: int) -> Iterator[Addresses]:
    """Serves from a thread of its own. Port 0 is any free one."""
    try:
        listener = socket.create_server((_HOST, port))
    except OSError:
        raise UserError(f"--port {port} is in use or not allowed. Choose another, or leave it out.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer would wait 40 ms for an ACK
    token, root = secrets.token_urlsafe(24), FastAPI(openapi_url=None)
    root.mount(f"/{token}", _page(session))
    guard = Guard(root, token)
    config = uvicorn.Config(
        guard, log_level="error", ws="none", lifespan="off", proxy_headers=False, timeout_graceful_shutdown=2
    )
    server, base = uvicorn.Server(config), f"http://{_HOST}:{listener.getsockname()[1]}"
    (thread := threading.Thread(target=server.run, args=[[listener]])).start()
    try:
        yield Addresses(f"{base}/{token}/", f"{base}/{guard.ticket}")
    finally:
        server.should_exit = True
        thread.join()


def _page(session: Session) -> FastAPI:
    """Answers are built by hand as `JSONResponse`, because FastAPI's own encoder is slow on long lists."""
    app = FastAPI(openapi_url=None)

    def views() -> Any:
        from maskmatch_cli.labeling import views  # needs torch, which has been loaded once there is a workbench

        return views

    @app.exception_handler(UserError)
    @app.exception_handler(Unreadable)
    def refused(request: Request, error: Exception) -> Response:
        return JSONResponse({"error": printable(str(error))}, 409)

    @app.exception_handler(OSError)
    def not_saved(request: Request, error: OSError) -> Response:
        advice = "Check the free space and the permissions, and close the file in other programs."
        return JSONResponse(
            {"error": printable(f"{error.filename or session.job.out}: {error.strerror}. {advice}")}, 409
        )

    @app.get("/state")
    def state() -> Response:
        return JSONResponse(session.state())

    @app.post("/edit")
    def edit(edit: Annotated[AnyEdit, Body(discriminator="kind")]) -> Response:
        with session.current() as bench:
            return JSONResponse({"action": bench.edit(edit), "state": session.state()})

    @app.post("/browse")
    def browse(request: Browse) -> Response:
        bench = session.bench
        fit = views().fit_to_words(bench, request)
        with bench.current():
            return JSONResponse(views().browse(bench, request, fit))

    @app.post("/cards")
    def cards(images: list[int]) -> Response:
        with session.current() as bench:
            return JSONResponse(views().cards(bench, images))

    @app.get("/review")
    def review() -> Response:
        with session.current() as bench:
            return JSONResponse(views().review(bench))

    @app.get("/neighbours/{image}")
    def neighbours(image: int) -> Response:
        with session.current() as bench:
            return JSONResponse(views().neighbours(bench, image))

    @app.get("/picture/{size}/{image}")
    def picture(size: str, image: int) -> Response:
        if not session.bench.ledger.shows(image) or size not in _SIDES:
            return Response(status_code=404)
        content = session.bench.collection.jpeg(image, _SIDES[size])
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    @app.post("/train")
    def train(effort: Annotated[Effort, Body(embed=True)]) -> Response:
        with session.current() as bench:
            session.training.start(session.job.train_arguments(effort, bench.has_other_tables))
        return state()

    @app.post("/stop")
    def stop() -> Response:
        session.training.stop()
        return state()

    @app.get("/report")
    def report() -> Response:
        if session.training.report is None:
            return Response(status_code=404)
        headers = {"Content-Security-Policy": _REPORT_POLICY}
        return Response(session.training.report.read_bytes(), media_type="text/html", headers=headers)

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app

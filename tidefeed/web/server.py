"""The web role: the gateway, the dashboard and the metrics on one port."""

import asyncio
import sys
import time
from contextlib import ExitStack, closing
from typing import Any

import uvicorn
import uvloop
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from tidefeed.core.errors import TidefeedError
from tidefeed.core.kafka import Follower
from tidefeed.core.receipts import PATIENCE_S, Receipts
from tidefeed.core.replies import Replies
from tidefeed.core.settings import Settings
from tidefeed.core.worker import Worker
from tidefeed.web.address import listen
from tidefeed.web.dashboard import dashboard
from tidefeed.web.exposition import Exposition
from tidefeed.web.fallback import Fallback
from tidefeed.web.gateway import Gateway
from tidefeed.web.guard import Guard, Problem, as_json
from tidefeed.web.openapi import Health, openapi
from tidefeed.web.watch import Watch

_CHORES_S = 0.1
_UPDATES = 20  # catalogue records between two turns of the event loop
_SWITCH_S = 0.0005  # how long the dashboard's threads can keep the interpreter from an answer
_CONNECTIONS = 4096


def new_app(
    settings: Settings, replies: Replies, receipts: Receipts, fallback: Fallback, watch: Watch
) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)  # FastAPI's own pages load scripts from a CDN
    spec = openapi(settings)
    app.router.routes += Gateway(settings, replies, receipts, fallback).router.routes

    def health() -> Health:
        status = watch.status
        return Health(fallback.whole, replies.reachable, status.workers["scorer"] if status else 0)

    @app.get("/healthz")
    async def alive() -> Response:
        return as_json(health())

    @app.get("/readyz")
    async def ready() -> Response:
        """Kafka is no condition: a balancer that dropped every gateway would drop the fallback with them."""
        return as_json(health(), 200 if fallback.whole else 503)

    @app.get("/openapi.json")
    async def document() -> Response:
        return as_json(spec)

    @app.get("/metrics")
    def metrics() -> Response:
        status = watch.status if replies.reachable else None
        text = Exposition(status, watch.beats if status else [], time.time()).text()
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.exception_handler(HTTPException)
    async def refuse(_: Any, error: HTTPException) -> Response:
        return as_json(Problem(error.detail), error.status_code, error.headers)

    @app.exception_handler(RequestValidationError)
    async def refuse_query(_: Any, error: RequestValidationError) -> Response:
        return as_json(Problem("; ".join(f"{e['loc'][-1]}: {e['msg']}" for e in error.errors())), 422)

    @app.exception_handler(TidefeedError)
    async def give_up(_: Any, error: TidefeedError) -> Response:
        return as_json(Problem(str(error)), 503)

    app.include_router(dashboard(settings, watch))
    return Guard(app, settings.web.token.get_secret_value() if settings.web.token else None)


def new_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_CONNECTIONS,
        timeout_keep_alive=75,  # longer than common balancers', so that they close first
        timeout_graceful_shutdown=PATIENCE_S + 1,
    )
    return uvicorn.Server(config)


async def _tend(worker: Worker, server: uvicorn.Server, fallback: Fallback, watch: Watch) -> None:
    """Runs on the event loop, so the catalogue needs no lock and a stalled loop stops the heartbeats."""
    with closing(Follower(worker.settings.kafka).follow("catalogue")) as catalogue:
        while worker.running and not server.should_exit:
            records = catalogue.poll(_UPDATES if fallback.whole else 50 * _UPDATES)
            fallback.update(records, time.time())
            fallback.whole = not catalogue.behind
            if not watch.is_alive():
                raise TidefeedError("the thread that follows the deployment has failed")
            worker.beat(lambda: {"ready": server.started and fallback.whole})
            await asyncio.sleep(0 if len(records) >= _UPDATES else _CHORES_S)
    server.should_exit = True


def run(worker: Worker) -> None:
    settings = worker.settings
    sys.setswitchinterval(_SWITCH_S)
    with ExitStack() as stack:
        listener = stack.enter_context(listen(settings.web))
        fallback = Fallback(settings)
        replies = stack.enter_context(closing(Replies(settings.kafka)))
        receipts = stack.enter_context(closing(Receipts(settings.kafka)))
        watch = Watch(settings)
        watch.start()
        stack.callback(watch.close)
        server = new_server(new_app(settings, replies, receipts, fallback, watch))

        async def serve() -> None:
            await asyncio.gather(server.serve([listener]), _tend(worker, server, fallback, watch))

        uvloop.run(serve())

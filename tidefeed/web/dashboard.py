"""The dashboard's files, and the JSON that it draws."""

import asyncio
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import FileResponse, Response
from msgspec import Meta, Struct

from tidefeed.core.events import MAX_ID_LENGTH
from tidefeed.core.settings import Settings
from tidefeed.web.guard import as_json, read_json
from tidefeed.web.lookup import Search
from tidefeed.web.watch import Watch

_STATIC = Path(__file__).parent / "static"
_ASK_BYTES = 4096


class _Ask(Struct):
    user_id: Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]


def _files() -> dict[str, Path]:
    plotly = find_spec("plotly")  # not imported: only its script is needed
    assert plotly
    assert plotly.origin
    script = Path(plotly.origin).parent / "package_data" / "plotly.min.js"
    return {path.name: path for path in (*_STATIC.iterdir(), script)}


def dashboard(settings: Settings, watch: Watch) -> APIRouter:
    router, files, searching = APIRouter(), _files(), asyncio.Lock()

    @router.get("/")
    async def page() -> Response:
        return await file("index.html")

    @router.get("/static/{name}")
    async def file(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        return FileResponse(files[name], headers={"Cache-Control": "no-cache"})

    @router.get("/dashboard/overview")
    def overview(seconds: Annotated[float, Query(gt=0)] = 900) -> Response:
        watch.looked_at = time.monotonic()
        return as_json(
            {
                "status": watch.status,
                "series": watch.history.series(time.time() - seconds),
                "activeness": watch.activeness,
                "versions": watch.versions,
                "letters": watch.letters,
            }
        )

    # A POST, so that ids stay out of proxies' logs and another site cannot start a search.
    @router.post("/dashboard/user")
    async def user(request: Request) -> Response:
        try:
            ask = msgspec.json.decode(await read_json(request, _ASK_BYTES), type=_Ask)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise HTTPException(422, str(error)) from None
        if watch.status is None:
            raise HTTPException(503, "Kafka cannot be reached")
        async with searching:
            search = Search(settings, watch.admin, ask.user_id)
            return as_json(await asyncio.to_thread(search.person, watch.now()))

    return router

"""The real application over stand-ins for its two lines to Kafka. The integration tests use the real ones."""

import threading
from concurrent.futures import Future
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest

from tidefeed.core.codec import encode
from tidefeed.core.events import Ad, Item
from tidefeed.core.settings import Settings, WebSettings
from tidefeed.web.address import listen
from tidefeed.web.fallback import Fallback
from tidefeed.web.history import History
from tidefeed.web.server import new_app, new_server

ITEMS = [
    *(Item(name, category=name, ts=10 + n) for n, name in enumerate("abcd")),
    Item("hidden", hidden=True, ts=20),
    Item("expired", expires_at=30, ts=20),
    Item("advert", ad=Ad(1), ts=20),
]


class Kafka:
    def __init__(self, ranker):
        self.reachable = self.scoring = True
        self.failure, self.asked, self.records, self._ranker = None, [], [], ranker

    @contextmanager
    def ask(self, request):
        self.asked.append(request)
        answer = Future()
        if self.scoring:
            answer.set_result(self._ranker.answer(request, None))
        yield answer

    async def send(self, records):
        if self.failure:
            raise self.failure
        self.records += records


@pytest.fixture(scope="module")
def site():
    """A real server on loopback, for whichever `app` a test has put in it."""

    async def app(scope, receive, send):
        await site.app(scope, receive, send)

    server, listener = new_server(app), listen(WebSettings().model_copy(update={"port": 0}))
    url, serving = (
        f"http://127.0.0.1:{listener.getsockname()[1]}",
        threading.Thread(target=server.run, args=([listener],)),
    )
    serving.start()
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        site = SimpleNamespace(http=http, url=url)
        yield site
    server.should_exit = True
    serving.join()


@pytest.fixture
def serve(site):
    def start(**web):
        settings = Settings(
            web=web,
            surfaces={"default": {"model": "trending"}, "shop": {"model": "trending", "grid": [2, 2]}},
        )
        fallback = Fallback(settings)
        records = [
            SimpleNamespace(topic="catalogue", partition=0, key=item.item_id.encode(), value=encode(item))
            for item in ITEMS
        ]
        fallback.update(records, 0)
        fallback.whole, kafka = True, Kafka(fallback)
        watch = SimpleNamespace(status=None, history=History(), activeness=None, versions=[], letters=[])
        site.app = new_app(settings, kafka, kafka, fallback, watch)
        return SimpleNamespace(url=site.url, http=site.http, kafka=kafka, fallback=fallback)

    return start


@pytest.fixture
def web(serve):
    return serve()

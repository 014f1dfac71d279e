"""Loads new versions beside the serving loop, and swaps each in once it has passed its checks."""

import logging
import threading

from tidefeed.core.errors import DamagedError
from tidefeed.core.kafka import Follower
from tidefeed.core.records import Manifest, decode_manifest
from tidefeed.core.settings import Settings
from tidefeed.serving.bundle import decode_bundle
from tidefeed.serving.ranker import Ranker
from tidefeed.serving.store import ModelStore

_CANDIDATES = 10
log = logging.getLogger(__name__)


class Loader(threading.Thread):
    def __init__(self, settings: Settings, ranker: Ranker) -> None:
        super().__init__(daemon=True)
        self._settings, self._ranker = settings, ranker
        self._store = ModelStore(settings.store_url)
        self._stopping = threading.Event()
        self.caught_up = threading.Event()
        self.problems: dict[str, str] = {}

    def run(self) -> None:
        reader = Follower(self._settings.kafka).follow("models")
        waiting: dict[str, list[Manifest]] = {}
        while not self._stopping.is_set():
            for record in reader.poll(timeout=0.2):
                if record.value:
                    manifest = decode_manifest(record.value)
                    waiting[manifest.surface] = [manifest, *waiting.get(manifest.surface, [])][:_CANDIDATES]
            if not reader.behind:
                while waiting:
                    self._install_newest(waiting.popitem()[1])
                self.caught_up.set()
        reader.close()

    def _install_newest(self, manifests: list[Manifest]) -> None:
        problem = None
        for manifest in manifests:
            surface = self._ranker.surfaces.get(manifest.surface)
            if surface is None or surface.model != manifest.model:
                continue
            try:
                policy = surface.new(
                    "policy", decode_bundle(self._store.read(manifest.path, manifest.sha256))
                )
            except DamagedError as error:
                problem = problem or f"{surface.name}: version {manifest.version} was not loaded: {error}"
                log.error(problem)
                continue
            self._ranker.install(surface.name, policy, manifest.version)
            break
        # Replaced, not changed, since the serving loop reads it.
        others = {name: text for name, text in self.problems.items() if name != manifests[0].surface}
        self.problems = others | ({manifests[0].surface: problem} if problem else {})

    def close(self) -> None:
        self._stopping.set()
        self.join()

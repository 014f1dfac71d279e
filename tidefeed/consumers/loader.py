"""Loads new versions beside the serving loop, and swaps each in once it has passed its checks."""

import logging
import threading
import time

from tidefeed.core.errors import DamagedError
from tidefeed.core.records import Manifest
from tidefeed.core.settings import Settings
from tidefeed.core.versions import Versions
from tidefeed.serving.bundle import decode_bundle
from tidefeed.serving.ranker import Ranker
from tidefeed.serving.registry import Surface
from tidefeed.serving.store import ModelStore

_PAUSE_S = 0.002  # a busy thread would make the serving one wait for the interpreter at each library call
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
        versions, changed = Versions(self._settings.kafka), set[str]()
        while not self._stopping.is_set():
            changed |= versions.poll(0.2)
            if not versions.reader.behind:
                for name in changed & self._ranker.surfaces.keys():
                    self._install_first(self._ranker.surfaces[name], versions.wanted(name))
                changed = set()
                self.caught_up.set()
        versions.close()

    def _install_first(self, surface: Surface, manifests: list[Manifest]) -> None:
        problem = None
        for manifest in (each for each in manifests if each.model == surface.model):
            if manifest.version == self._ranker.version(surface.name):
                break
            try:
                policy = surface.new(
                    "policy", decode_bundle(self._store.read(manifest.path, manifest.sha256))
                )
            except DamagedError as error:
                problem = problem or f"{surface.name}: version {manifest.version} was not loaded: {error}"
                log.error(problem)
                continue
            for _ in self._ranker.warm(surface.name, policy):
                time.sleep(_PAUSE_S)
            self._ranker.install(surface.name, policy, manifest.version)
            break
        # Replaced, not changed, since the serving loop reads it.
        others = {name: text for name, text in self.problems.items() if name != surface.name}
        self.problems = others | ({surface.name: problem} if problem else {})

    def close(self) -> None:
        self._stopping.set()
        self.join()

"""`tidefeed train`: learning from a log, and finding the deployment that gets the result."""

import fcntl
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from tidefeed.cli.broker import find_java, free_port
from tidefeed.cli.deployment import Deployment
from tidefeed.cli.history import progress_bar, read_history
from tidefeed.core.admin import Admin
from tidefeed.core.errors import TidefeedError
from tidefeed.core.settings import KafkaSettings, Settings
from tidefeed.core.status import ROLES, Monitor
from tidefeed.core.versions import Versions
from tidefeed.export.checkpoints import load_checkpoint
from tidefeed.export.handover import Offer
from tidefeed.lab.history import History
from tidefeed.lab.loop import Loop
from tidefeed.lab.pace import learn
from tidefeed.lab.warm import Courier, idle_roles, offers_of
from tidefeed.serving.registry import load_surfaces
from tidefeed.serving.store import ModelStore


def run_train(settings: Settings, path: Path, *, publish: bool, overrule: bool) -> None:
    running = _running(settings) if publish else None  # a mistake is better found before the training
    loop, history = Loop(settings), read_history(path, settings)
    if not any(logged.kinds for logged in history.lists):
        raise TidefeedError(
            f"{path} has no clicks, so there is nothing to learn; add them, with their request_id"
        )
    with progress_bar("learning", history.size) as progress:
        learn(history, loop, progress)
    offers, refusals = offers_of(loop, overrule=overrule)
    for name, offer in offers.items():
        tallies = offer.saved.training.tallies
        print(f"{name}: {offer.saved.model} learned from {tallies.lists:,} lists; {offer.checks}", flush=True)
    if publish:
        refusals |= _publish(settings, running, history, loop, offers)
    else:
        print("Nothing was kept. Add --publish to start a deployment from this.")
    if refusals:
        raise TidefeedError("; ".join(f"{name} has no new model: {why}" for name, why in refusals.items()))


def _publish(
    settings: Settings, running: KafkaSettings | None, history: History, loop: Loop, offers: dict[str, Offer]
) -> dict[str, str]:
    with _courier(settings, running) as (courier, monitor, kafka):
        courier.items(history.items.values())
        at = history.file.last if any(beat.driven for beat in monitor.workers()) else time.time()
        profiles, counts = courier.state(loop, at)
        verdict = courier.models(offers)
        with closing(Versions(kafka).catch_up()) as versions:
            pins = versions.pins
        courier.until_serving({name: n for name, n in verdict.versions.items() if name not in pins})
    print(
        f"Handed over {len(history.items):,} items, {profiles.given:,} profiles "
        f"and {counts.given:,} items' counts."
    )
    if profiles.kept or counts.kept:
        print(f"The deployment keeps its own state of {profiles.kept:,} users and {counts.kept:,} items.")
    for name, version in verdict.versions.items():
        print(
            f"{name}: published as version {version}"
            + ", behind a pin (see `tidefeed models`)" * (name in pins)
        )
    if not running:
        print(f"`tidefeed up` with --data {settings.data} now starts warm.")
    return verdict.refusals


@contextmanager
def _courier(
    settings: Settings, running: KafkaSettings | None
) -> Iterator[tuple[Courier, Monitor, KafkaSettings]]:
    """If no roles are running they are started for the while, so that only they ever write their state."""
    with ExitStack() as stack:
        if running:
            kafka, tend = running, lambda: None
        else:
            print(f"Starting the deployment in {settings.data} for the hand-over.", flush=True)
            port = None if _names_cluster(settings) else free_port()
            deployment = stack.enter_context(Deployment(settings, port, web=False))
            kafka, tend = deployment.settings.kafka, deployment.supervisor.tend
        monitor = stack.enter_context(Monitor(kafka))
        yield Courier(kafka, monitor, tend), monitor, kafka


def _names_cluster(settings: Settings) -> bool:
    return "bootstrap" in settings.kafka.model_fields_set


def _running(settings: Settings) -> KafkaSettings | None:
    """How to reach the deployment, or None if it has to be started."""
    kafka, data, in_use = settings.kafka.model_copy(), settings.data, _in_use(settings.data)
    if not _names_cluster(settings):
        address = _local_broker(data)
        if not address and (in_use or (data / "logs" / "trainer.log").exists()):
            raise TidefeedError(
                f"the deployment in {data} runs on a cluster of yours; name it with --bootstrap"
            )
        if not (address and in_use):
            find_java()
            _check_stopped(settings)
            return None
        kafka = KafkaSettings(bootstrap=address, prefix=kafka.prefix)
    idle = list(ROLES)
    if "timeline" in Admin(kafka).topics():
        with Monitor(kafka) as monitor:
            idle = idle_roles(monitor)
    if not idle:
        return kafka
    if len(idle) == len(ROLES) and not in_use and "data" in settings.model_fields_set:
        _check_stopped(settings)
        return None
    raise TidefeedError(
        f"no {' or '.join(idle)} is ready at {kafka.bootstrap} under the prefix {kafka.prefix!r}; start the "
        "deployment, or stop all of it and name its folder with --data"
    )


def _check_stopped(settings: Settings) -> None:
    """A trainer that is started with another model than its checkpoint's would give up those weights."""
    surfaces = load_surfaces(settings)
    for name, saved in load_checkpoint(ModelStore(settings.store_url)).surfaces.items():
        if name in surfaces and surfaces[name].learns and surfaces[name].model != saved.model:
            raise TidefeedError(
                f"the deployment in {settings.data} has {saved.model} on {name}; train with its --config"
            )


def _in_use(data: Path) -> bool:
    try:
        with (data / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _local_broker(data: Path) -> str | None:
    with suppress(OSError):
        if found := re.search(r"CLIENT://([\d.:]+)", (data / "kafka" / "server.properties").read_text()):
            return found[1]
    return None

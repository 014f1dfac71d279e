"""What every role's main loop shares: a stop flag, heartbeats and a watchdog."""

import faulthandler
import gc
import json
import logging
import os
import signal
import socket
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from tidefeed.core.admin import Admin
from tidefeed.core.codec import encode
from tidefeed.core.errors import TidefeedError
from tidefeed.core.kafka import Sender
from tidefeed.core.metrics import pack_metrics
from tidefeed.core.records import Heartbeat
from tidefeed.core.settings import Settings

HEARTBEAT_S = 1.0
STALLED_AFTER_S = 120
_FAILURES_S = 2.0
log = logging.getLogger(__name__)


def worker_name(pid: int) -> str:
    return f"{socket.gethostname()}:{pid}"


class JsonFormatter(logging.Formatter):
    """One JSON object to a line."""

    def __init__(self, role: str) -> None:
        super().__init__()
        self._origin = {"role": role, "worker": worker_name(os.getpid())}

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            **self._origin,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def format_logs(role: str, settings: Settings) -> None:
    # While a broker is down, each client would report twenty failed connections a second.
    failure_due = Every(_FAILURES_S)
    logging.getLogger("librdkafka").addFilter(
        lambda r: not r.getMessage().startswith("FAIL ") or failure_due()
    )
    if settings.log_format == "json":
        logging.captureWarnings(True)
        for handler in logging.getLogger().handlers:
            handler.setFormatter(JsonFormatter(role))


class Every:
    """True at most once in a period."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._next = 0.0

    def __call__(self) -> bool:
        now = time.monotonic()
        if now < self._next:
            return False
        self._next = now + self._seconds
        return True


class Worker:
    def __init__(self, role: str, settings: Settings) -> None:
        format_logs(role, settings)
        self.role = role
        self.settings = settings
        self.running = True
        self.admin = Admin(settings.kafka)
        self.admin.ensure_topics()
        self.sender = Sender(settings.kafka)
        self._heartbeat_due = Every(HEARTBEAT_S / 4 if settings.driven_clock else HEARTBEAT_S)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)

    def _stop(self, *_: Any) -> None:
        self.running = False

    def beat(self, report: Callable[[], dict[str, Any]] = lambda: {"ready": False}) -> None:
        """Call from the main loop. One that stops calling is ended, with its stack in the log."""
        if self._heartbeat_due():
            faulthandler.dump_traceback_later(STALLED_AFTER_S, exit=True)
            self._send(report() | {"metrics": pack_metrics()})
            self.sender.poll()

    def run(self, loop: Callable[["Worker"], None]) -> None:
        # The roles make few cycles, and a full collection of what the imports made takes many milliseconds.
        gc.freeze()
        gc.set_threshold(20_000)
        try:
            loop(self)
        except Exception as error:
            self.fail(error)
        gc.unfreeze()  # or torch's extensions report leaks at exit
        self._send({"ready": False, "stopped": True})
        self.sender.flush(10)

    def fail(self, error: Exception) -> None:
        """Exit at once. Tidying up could commit what was only half done, or hang."""
        log.error("%s stops: %s", self.role, error, exc_info=not isinstance(error, TidefeedError))
        os._exit(1)

    def _send(self, report: dict[str, Any]) -> None:
        beat = Heartbeat(self.role, worker_name(os.getpid()), driven=self.settings.driven_clock, **report)
        self.sender.send("health", encode(beat))

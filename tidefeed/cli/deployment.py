"""Every role, and a broker if wanted, on one machine. This is what `up`, `demo` and `replay` run."""

import fcntl
import os
import socket
import sys
import time
from contextlib import suppress
from typing import Self

from tidefeed.cli.broker import prepare_broker
from tidefeed.cli.supervisor import Supervisor
from tidefeed.core.admin import Admin
from tidefeed.core.errors import TidefeedError
from tidefeed.core.settings import ENV_PREFIX, KafkaSettings, Settings
from tidefeed.core.status import ROLES, Monitor
from tidefeed.core.worker import worker_name
from tidefeed.serving.registry import load_surfaces
from tidefeed.web.address import PortError, listen, url_of

_BROKER_START_S = 120
_START_FAILURES = 3


class Deployment:
    """Entering it returns once every role is ready."""

    def __init__(self, settings: Settings, port: int | None, *, web: bool = True) -> None:
        """With a `port`, a local broker runs there. Without one, the settings name the cluster."""
        load_surfaces(settings)
        self._web, self._any_web_port = web, "port" not in settings.web.model_fields_set
        self.settings, self._port = settings.model_copy(deep=True), port
        if port is not None:
            kept = settings.kafka.model_dump(include={"prefix", "partitions"})
            self.settings.kafka = KafkaSettings(bootstrap=f"127.0.0.1:{port}", **kept)

    @property
    def web_url(self) -> str | None:
        return url_of(self.settings.web) if self._web else None

    def __enter__(self) -> Self:
        data = self.settings.data
        try:
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = (data / "lock").open("w")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TidefeedError(
                f"another tidefeed is using {data}; stop it, or choose another --data"
            ) from None
        except OSError as error:
            raise TidefeedError(f"cannot use {data} for data: {error.strerror}") from None
        self.supervisor = Supervisor(data / "logs")
        try:
            if self._web:
                self._choose_web_port()  # a bad setting is better found before Kafka has started
            if self._port is not None:
                self._start_broker(self._port)
            Admin(self.settings.kafka).ensure_topics()
            for role in (*ROLES, "web") if self._web else ROLES:
                self.start_worker(role)
            self.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _choose_web_port(self) -> bool:
        """Returns whether it had to move, which it may only if the user named no port."""
        web = self.settings.web
        try:
            listen(web).close()
            if web.port == self._port:
                raise PortError(f"web.port and the broker's --port are both {web.port}; change one")
        except PortError:
            if not self._any_web_port:
                raise
            with listen(web.model_copy(update={"port": 0})) as probe:
                web.port = probe.getsockname()[1]
            return True
        return False

    def _start_broker(self, port: int) -> None:
        broker = self.supervisor.start("broker", prepare_broker(self.settings.data / "kafka", port))
        while time.monotonic() - broker.started < _BROKER_START_S and broker.process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
                return
            time.sleep(0.1)
        raise TidefeedError(f"Kafka did not start. The end of {broker.log_path}:\n{broker.last_words()}")

    def start_worker(self, role: str, name: str | None = None) -> None:
        inherited = {
            key: value for key, value in os.environ.items() if not key.upper().startswith(ENV_PREFIX)
        }
        command = [sys.executable, "-P", "-m", "tidefeed", "worker", role]
        # A person is waiting for the scorer and the gateway. A replay wants throughput, not latency.
        if role not in ("scorer", "web") and not self.settings.driven_clock:
            command.append("--leave-a-core")
        self.supervisor.start(name or role, command, inherited | self.settings.as_environment())

    def wait_until_ready(self) -> None:
        with Monitor(self.settings.kafka) as monitor:
            while True:
                monitor.poll(0.1)
                self.supervisor.tend()
                web = self.supervisor.children.get("web")
                if web and web.restart_at is not None and self._choose_web_port():
                    self.start_worker("web")  # another deployment took the port in the meantime
                ready = {beat.worker for beat in monitor.workers() if beat.ready}
                workers = [child for child in self.supervisor.children.values() if child.name != "broker"]
                waiting = [child for child in workers if worker_name(child.process.pid) not in ready]
                if not waiting:
                    return
                for child in waiting:
                    if child.failures >= _START_FAILURES:
                        raise TidefeedError(
                            f"{child.name} does not start. The end of {child.log_path}:\n{child.last_words()}"
                        )

    def __exit__(self, *_: object) -> None:
        self.supervisor.stop(*(name for name in self.supervisor.children if name != "broker"))
        self.supervisor.close()
        self._lock.close()

"""Runs child processes, restarts them with back-off, and leaves none behind."""

import logging
import os
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.25, 30.0
_STEADY_S = 30.0  # a child that ran this long starts again from the first wait
_STOP_S = 30.0
_LOG_BYTES = 20 << 20
log = logging.getLogger(__name__)


@dataclass
class Child:
    name: str
    command: list[str]
    environment: Mapping[str, str] | None
    log_path: Path
    process: subprocess.Popen[bytes] = field(init=False)
    started: float = 0.0
    failures: int = 0
    restart_at: float | None = None

    def last_words(self) -> str:
        with self.log_path.open("rb") as file:
            file.seek(max(0, self.log_path.stat().st_size - 2000))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-8:])


class Supervisor:
    def __init__(self, logs: Path) -> None:
        logs.mkdir(parents=True, exist_ok=True)
        self._logs = logs
        self.children: dict[str, Child] = {}
        # The children join this shell's process group. Its input closes when this process ends, however that
        # happens, and it then kills the group. The group also keeps Ctrl-C from reaching them out of order.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0
        )

    def start(self, name: str, command: list[str], environment: Mapping[str, str] | None = None) -> Child:
        child = self.children[name] = Child(name, command, environment, self._logs / f"{name}.log")
        self._spawn(child)
        return child

    def _spawn(self, child: Child) -> None:
        with child.log_path.open("ab") as output:
            child.process = subprocess.Popen(
                child.command,
                env=child.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=self._guard.pid,
            )
        child.started, child.restart_at = time.monotonic(), None

    def tend(self) -> None:
        now = time.monotonic()
        for child in self.children.values():
            if child.restart_at is not None:
                if now >= child.restart_at:
                    self._spawn(child)
            elif (code := child.process.poll()) is not None:
                child.failures = 1 if now - child.started > _STEADY_S else child.failures + 1
                wait = min(_LONGEST_WAIT_S, _FIRST_WAIT_S * 2 ** min(child.failures - 1, 10))
                child.restart_at = now + wait
                log.warning(
                    "%s ended with status %d and restarts in %g s; see %s",
                    child.name,
                    code,
                    wait,
                    child.log_path,
                )
            _rotate(child.log_path)

    def stop(self, *names: str) -> None:
        children = [self.children.pop(name) for name in names if name in self.children]
        for child in children:
            child.process.terminate()
        deadline = time.monotonic() + _STOP_S
        for child in children:
            try:
                child.process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                log.warning("%s did not stop in %g s, and was killed", child.name, _STOP_S)
                child.process.kill()
                child.process.wait()

    def close(self) -> None:
        self.stop(*self.children)
        self._guard.communicate()


def _rotate(path: Path) -> None:
    """The child keeps the file open for appending, so it is copied and emptied rather than renamed."""
    if path.exists() and path.stat().st_size > _LOG_BYTES:
        path.with_suffix(".log.1").write_bytes(path.read_bytes())
        os.truncate(path, 0)

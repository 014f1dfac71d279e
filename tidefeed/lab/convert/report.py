"""What a conversion read, refused and wrote."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from tidefeed.core.errors import TidefeedError

NAMED_REFUSALS = 20
PROGRESS_EVERY = 5000  # rows


class UnclearError(TidefeedError):
    """A spelling has two readings. It stops the run, since other rows are likely to share it."""


@dataclass
class Report:
    progress: Callable[[str, int, int | None], None] = lambda stage, done, total: None
    all_refusals: TextIO | None = None
    rows: Counter[Path] = field(default_factory=Counter)
    refused: int = 0
    refusals: list[str] = field(default_factory=list)  # the first few
    notes: Counter[str] = field(default_factory=Counter)  # a `{}` in one stands for its count
    events: Counter[str] = field(default_factory=Counter)
    kinds: Counter[str] = field(default_factory=Counter)
    span: tuple[float, float] = (0.0, 0.0)  # the first and last event, in seconds

    def refuse(self, where: str, reason: object) -> None:
        self.refused += 1
        if len(self.refusals) < NAMED_REFUSALS:
            self.refusals.append(f"{where}: {reason}")
        if self.all_refusals:
            print(f"{where}: {reason}", file=self.all_refusals)

    def note(self, text: str) -> None:
        self.notes[text] += 1

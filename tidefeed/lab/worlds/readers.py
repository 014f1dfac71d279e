"""Simulated news readers, who speak only the public event contract. docs/simulator.md lists the mechanisms.

>>> world = Readers(seed=1, start=1_700_000_000.0)
>>> request = next(event for event in world.step() if event["type"] == "request")
>>> items = [{"item_id": item_id} for item_id in request["candidates"][: request["k"]]]
>>> world.react({"request_id": request["request_id"], "items": items})[0]["type"]
'impression'
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tidefeed.lab.worlds.population import (
    ARTICLES_PER_DAY,
    CATEGORIES,
    DAY,
    HOUR,
    LIFE_S,
    Article,
    Audience,
    chance,
)
from tidefeed.lab.worlds.visitors import Tally

# The log-odds of a click on an article that the reader looks at.
BASE_LOG_ODDS = -2.7
BAIT_LURE = 0.9
STALE_PER_DAY = 0.7
BOREDOM_COST = 0.08
SEEN_COST = 0.3
POSITION_DECAY = 0.4
BOREDOM_HALF_LIFE_S = HOUR

# What one list does to satisfaction.
LIST_COST = 0.15
READ_GAIN = 0.7
BAIT_REGRET = 0.9
BOREDOM_REGRET = 0.03
SATISFACTION_RATE = 0.1

# What satisfaction does to visits.
STAY_CHANCE, STAY_CHANCE_AFTER_CLICK = 0.45, 0.65
VISIT_GAP_S = 1800.0
RETURN_SENSITIVITY = 1.0
CHURN_PER_DAY = 0.02
CHURN_SENSITIVITY = 4.0
NEWCOMERS_PER_DAY = 0.02


class Readers:
    """Readers of one surface. Worlds that differ only in `surface` are twins: same people, news and luck."""

    def __init__(
        self,
        seed: int,
        start: float,
        *,
        readers: int = 600,
        surface: str = "default",
        step_s: float = 1200.0,
        candidates: int = 60,
        k: int = 6,
    ) -> None:
        if min(readers, step_s, candidates, k) < 1:
            raise ValueError(f"each of {readers=}, {step_s=}, {candidates=} and {k=} must be at least 1")
        self.now = start
        self.surface = surface
        self.tally = Tally()
        self._size, self._step_s, self._candidates, self._k = readers, step_s, candidates, k
        self._steps = self._published = 0
        # How many numbers a step draws never depends on a recommendation, which keeps twins in step.
        self._rng = np.random.default_rng(seed)
        self._audience = Audience(self._rng)
        self._articles: list[Article] = []
        self._columns: dict[str, int] = {}
        self._open: dict[str, tuple[int, float]] = {}  # unanswered request: its reader and time

        # `react` writes only its own reader's row, so the order of answers cannot matter.
        self._satisfaction = np.zeros(0)  # [reader], from -1 to 1
        self._stay = np.zeros(0)  # [reader], the chance that the visit goes on
        self._away_until = np.zeros(0)  # [reader]
        self._gone = np.zeros(0, dtype=bool)  # [reader]
        self._boredom = np.zeros((0, len(CATEGORIES)))  # [reader, category]
        self._seen = np.zeros((0, 0), dtype=np.int32)  # [reader, article]
        self._read = np.zeros((0, 0), dtype=bool)  # [reader, article]
        self._luck = np.zeros((0, 0), dtype=np.float32)  # [reader, article], drawn for each step

    @property
    def active_readers(self) -> int:
        """Readers who have arrived and not churned."""
        return int((~self._gone).sum())

    def step(self) -> list[dict[str, Any]]:
        """Move `now` on by one step, and return its item, user, return and request events in time order."""
        begin = self.now
        self.now += self._step_s
        self._audience.drift(self._step_s)
        self._boredom *= 0.5 ** (self._step_s / BOREDOM_HALF_LIFE_S)
        events = self._publish(begin) + self._welcome(begin) + self._visit(begin)
        self._steps += 1
        return sorted(events, key=lambda event: event["ts"])

    def react(self, recommendation: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The impression and clicks for a request of this step. Late, repeated or empty answers get none."""
        request_id = recommendation["request_id"]
        if request_id not in self._open:
            return []
        items = list(dict.fromkeys(item["item_id"] for item in recommendation.get("items") or ()))[: self._k]
        if unknown := [item_id for item_id in items if item_id not in self._columns]:
            raise ValueError(f"the answer to {request_id} lists {unknown[0]!r}, which is not a live article")
        reader, ts = self._open.pop(request_id)
        if not items:
            return []
        slots = self._browse(reader, [self._columns[item_id] for item_id in items], ts)
        self.tally.shown += len(items)
        self.tally.clicks += len(slots)
        self.tally.reward += len(slots)

        span = min(60.0, 0.1 * self._step_s)
        ids = {"request_id": request_id, "user_id": self._user_id(reader)}
        shown = {"items": items, "surface": self.surface, "ranker": "tidefeed"}
        events = [{"type": "impression", "ts": round(ts + 0.02 * span, 3), **ids, **shown}]
        for slot in slots:
            clicked_at = round(ts + span * (0.1 + 0.9 * slot / len(items)), 3)
            events.append({"type": "click", "ts": clicked_at, **ids, "item_id": items[slot]})
        return events

    def _browse(self, reader: int, columns: list[int], ts: float) -> list[int]:
        """Go down one list, and return the slots clicked."""
        boredom, seen, read = self._boredom[reader], self._seen[reader], self._read[reader]
        slots, experience = [], -LIST_COST
        for slot, column in enumerate(columns):
            article = self._articles[column]
            bored, times_seen = boredom.item(article.category), seen.item(column)
            log_odds = BASE_LOG_ODDS + self._audience.taste(reader, article) + article.quality
            log_odds += BAIT_LURE * article.bait - STALE_PER_DAY * (ts - article.published_at) / DAY
            log_odds -= BOREDOM_COST * bored + SEEN_COST * times_seen
            looks, odds = (slot + 1) ** -POSITION_DECAY, math.exp(log_odds)
            if self._luck.item(reader, column) < looks * odds / (1 + odds) and not read[column]:
                slots.append(slot)
                read[column] = True
                experience += -BAIT_REGRET if article.bait else READ_GAIN
            experience -= BOREDOM_REGRET * bored / len(columns)
            boredom[article.category], seen[column] = bored + 1, times_seen + 1
        self._satisfaction[reader] += SATISFACTION_RATE * (math.tanh(experience) - self._satisfaction[reader])
        if slots:
            self._stay[reader] = STAY_CHANCE_AFTER_CLICK
        return slots

    def _publish(self, begin: float) -> list[dict[str, Any]]:
        # The first step looks back one lifetime, so that the catalogue starts at its steady size.
        since = begin if self._steps else begin - LIFE_S[1]
        count = self._rng.poisson(ARTICLES_PER_DAY * (self.now - since) / DAY)
        times = sorted(self._rng.uniform(since, self.now - 0.001, count).tolist())
        new = [
            Article.write(self._rng, f"{self.surface}-a{n}", t) for n, t in enumerate(times, self._published)
        ]
        new = [article for article in new if article.expires_at > self.now]
        self._published += count

        kept = [column for column, article in enumerate(self._articles) if article.expires_at > self.now]
        self._articles = [self._articles[column] for column in kept] + new
        self._columns = {article.item_id: column for column, article in enumerate(self._articles)}
        self._seen, self._read = (_grow(table[:, kept], len(new), 1) for table in (self._seen, self._read))
        return [article.event(max(begin, article.published_at)) for article in new]

    def _welcome(self, begin: float) -> list[dict[str, Any]]:
        expected = NEWCOMERS_PER_DAY * self._size * self._step_s / DAY
        count = self._rng.poisson(expected) if self._steps else self._size
        if not count:
            return []
        first = len(self._audience)
        self._audience.add(count)
        for name in ("_satisfaction", "_stay", "_away_until", "_gone", "_boredom", "_seen", "_read"):
            setattr(self, name, _grow(getattr(self, name), count, 0))
        return [
            {
                "type": "user",
                "ts": round(begin, 3),
                "user_id": self._user_id(reader),
                "features": {**features},
            }
            for reader, features in enumerate(self._audience.features[first:], first)
        ]

    def _visit(self, begin: float) -> list[dict[str, Any]]:
        # Drawn for everyone, present or not, so that a reader has the same luck in each twin.
        churn, stay, come = self._rng.random((3, len(self._audience)))
        shuffle, self._luck = self._rng.random((2, *self._read.shape), dtype=np.float32)

        churn_rate = CHURN_PER_DAY * np.exp(-CHURN_SENSITIVITY * self._satisfaction)
        visit_rate = self._audience.habit * np.exp(RETURN_SENSITIVITY * self._satisfaction)
        self._gone |= churn < chance(churn_rate, self._step_s)
        staying = stay < self._stay
        arriving = ~staying & (begin >= self._away_until) & (come < chance(visit_rate, self._step_s))
        present = (staying | arriving) & ~self._gone
        self._stay = np.where(present, STAY_CHANCE, 0.0)
        self._away_until[present] = self.now + VISIT_GAP_S

        barred = self._read[present] | np.array([a.published_at > begin for a in self._articles], dtype=bool)
        order = np.argsort(np.where(barred, np.inf, shuffle[present]), axis=1)[:, : self._candidates]
        offers = np.array(list(self._columns), dtype=object)[order].tolist()  # [request, candidate]
        unread = (~barred).sum(axis=1).tolist()

        events: list[dict[str, Any]] = []
        self._open = {}
        for reader, offer, count in zip(np.flatnonzero(present).tolist(), offers, unread, strict=True):
            # A fixed phase puts a visit's requests exactly one step apart, and leaves room for feedback.
            ts = round(begin + self._step_s * (0.05 + 0.8 * self._audience.phases[reader]), 3)
            user_id, request_id = self._user_id(reader), f"{self.surface}-r{self._steps}-{reader}"
            if arriving[reader]:
                self.tally.visits += 1
                events.append({"type": "return", "ts": ts, "user_id": user_id})
            if count:
                self.tally.requests += 1
                self._open[request_id] = reader, ts
                events.append(
                    {
                        "type": "request",
                        "ts": ts,
                        "request_id": request_id,
                        "user_id": user_id,
                        "surface": self.surface,
                        "k": self._k,
                        "candidates": offer[:count],
                        "context": {"device": self._audience.devices[reader]},
                    }
                )
        return events

    def _user_id(self, reader: int) -> str:
        return f"{self.surface}-u{reader}"


def _grow(table: np.ndarray, count: int, axis: int) -> np.ndarray:
    return np.insert(table, [table.shape[axis]] * count, 0, axis) if count else table

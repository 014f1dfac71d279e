"""The simulator's articles and readers, with the hidden values that events never carry.

Nothing here depends on what was recommended, so worlds with one seed share all of it.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

HOUR = 3600.0
DAY = 24 * HOUR

SECTIONS = {
    "politics": ("elections", "parliament", "courts", "taxes"),
    "sport": ("football", "tennis", "cycling", "basketball"),
    "world": ("diplomacy", "conflict", "trade", "migration"),
    "business": ("markets", "jobs", "housing", "retail"),
    "culture": ("film", "music", "books", "television"),
    "technology": ("phones", "software", "security", "games"),
    "health": ("fitness", "hospitals", "sleep", "medicine"),
    "science": ("space", "climate", "wildlife", "physics"),
    "food": ("recipes", "restaurants", "wine", "baking"),
    "travel": ("flights", "rail", "hotels", "hiking"),
}
CATEGORIES = tuple(SECTIONS)
TOPICS = tuple(topic for topics in SECTIONS.values() for topic in topics)
TOPICS_PER_CATEGORY = len(TOPICS) // len(CATEGORIES)
CATEGORY_SHARE = np.linspace(2.0, 1.0, len(CATEGORIES)) / (1.5 * len(CATEGORIES))

PROVIDERS = ("herald", "courier", "gazette", "ledger", "dispatch", "bulletin", "buzz", "flash")
TABLOIDS = ("buzz", "flash")
HOOKS = ("You won't believe", "The shocking truth about", "The secret behind")
OPENINGS = ("Report on", "Analysis of", "What comes next for", "New figures on", "A closer look at")
ANGLES = ("this week", "at home", "abroad", "after the review", "in numbers", "next year")
ARTICLES_PER_DAY = 120
LIFE_S = (DAY, 2 * DAY)
QUALITY_SD = 0.4
BAIT_SHARE, TABLOID_BAIT_SHARE = 0.04, 0.6

AGE_BANDS = ("18-29", "30-44", "45-59", "60+")
REGIONS = ("north", "south", "east", "west")
DEVICES = ("phone", "phone", "desktop", "tablet")
AGE_TILT = 1.5
INTEREST_WEIGHTS = (2.2, 1.7, 1.2)
INTEREST_LIFE_S = 14 * DAY
TOPIC_TASTE_SD = 0.6
TOPIC_MEMORY_S = 7 * DAY
VISITS_PER_DAY = 4.5
HABIT_SD = 0.5


def chance(rate_per_day: Any, seconds: float) -> Any:
    """The probability that something with this rate happens at least once in `seconds`."""
    return -np.expm1(-rate_per_day * seconds / DAY)


def _pick(rng: np.random.Generator, options: tuple[str, ...]) -> str:
    return options[rng.integers(len(options))]


@dataclass(frozen=True, slots=True)
class Article:
    item_id: str
    title: str
    topic: int
    provider: str
    published_at: float
    expires_at: float
    quality: float
    bait: bool

    @classmethod
    def write(cls, rng: np.random.Generator, item_id: str, published_at: float) -> "Article":
        category = int(rng.choice(len(CATEGORIES), p=CATEGORY_SHARE))
        topic = category * TOPICS_PER_CATEGORY + int(rng.integers(TOPICS_PER_CATEGORY))
        provider = _pick(rng, PROVIDERS)
        bait = rng.random() < (TABLOID_BAIT_SHARE if provider in TABLOIDS else BAIT_SHARE)
        title = f"{_pick(rng, HOOKS if bait else OPENINGS)} {TOPICS[topic]} {_pick(rng, ANGLES)}"
        expires_at = round(published_at + rng.uniform(*LIFE_S), 3)
        quality = rng.normal(0.0, QUALITY_SD)
        return cls(item_id, title, topic, provider, round(published_at, 3), expires_at, quality, bait)

    @property
    def category(self) -> int:
        return self.topic // TOPICS_PER_CATEGORY

    def event(self, ts: float) -> dict[str, Any]:
        return {
            "type": "item",
            "ts": round(ts, 3),
            "item_id": self.item_id,
            "title": self.title,
            "category": CATEGORIES[self.category],
            "topic": TOPICS[self.topic],
            "provider": self.provider,
            "published_at": self.published_at,
            "expires_at": self.expires_at,
        }


class Audience:
    """Everyone who ever arrived, one row each. Leavers keep their row, so twins' draws stay aligned."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.features: list[dict[str, str]] = []
        self.devices: list[str] = []
        self.phases: list[float] = []  # where in a step the reader acts, from 0 to 1
        self.habit = np.empty(0)  # visits a day at neutral satisfaction
        self.interests = np.empty((0, len(INTEREST_WEIGHTS)), dtype=np.int64)  # categories, strongest first
        self.topic_taste = np.empty((0, len(TOPICS)))

    def __len__(self) -> int:
        return len(self.features)

    def add(self, count: int) -> None:
        rng = self._rng
        interests = np.empty((count, len(INTEREST_WEIGHTS)), dtype=np.int64)
        for row in interests:
            age_band = _pick(rng, AGE_BANDS)
            self.features.append({"age_band": age_band, "region": _pick(rng, REGIONS)})
            self.devices.append(_pick(rng, DEVICES))
            self.phases.append(rng.random())
            row[:] = self._new_interests(age_band, len(row), held=[])
        habit = VISITS_PER_DAY * rng.lognormal(-(HABIT_SD**2) / 2, HABIT_SD, count)
        self.habit = np.concatenate([self.habit, habit])
        self.interests = np.vstack([self.interests, interests])
        self.topic_taste = np.vstack([self.topic_taste, rng.normal(0, TOPIC_TASTE_SD, (count, len(TOPICS)))])

    def drift(self, seconds: float) -> None:
        # An Ornstein-Uhlenbeck step, so tastes wander while their spread stays the same.
        kept = math.exp(-seconds / TOPIC_MEMORY_S)
        noise = self._rng.normal(0, TOPIC_TASTE_SD * math.sqrt(1 - kept**2), self.topic_taste.shape)
        self.topic_taste = kept * self.topic_taste + noise
        fading = self._rng.random(self.interests.shape) < chance(DAY / INTEREST_LIFE_S, seconds)
        for reader, rank in np.argwhere(fading):
            age_band, held = self.features[reader]["age_band"], self.interests[reader].tolist()
            self.interests[reader, rank] = self._new_interests(age_band, 1, held)[0]

    def taste(self, reader: int, article: Article) -> float:
        """What this reader's own preferences add to the log-odds of a click."""
        interests = self.interests[reader].tolist()
        category = article.category
        interest = INTEREST_WEIGHTS[interests.index(category)] if category in interests else 0.0
        return interest + self.topic_taste.item(reader, article.topic)

    def _new_interests(self, age_band: str, count: int, held: list[int]) -> list[int]:
        weights = CATEGORY_SHARE.copy()
        weights[AGE_BANDS.index(age_band) :: len(AGE_BANDS)] *= AGE_TILT
        weights[held] = 0.0
        return self._rng.choice(len(weights), count, replace=False, p=weights / weights.sum()).tolist()

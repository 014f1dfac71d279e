"""A feed that lives on ads, where a bad ad, or a badly placed one, makes readers leave.

Louder formats pay more for a click and annoy more. An ad is seen more near the top and is resented more
there. It is resented less beside a post on its own subject, and more after other ads in the same visit.
Campaigns begin and end all the time. Income is in cents.
"""

import numpy as np
from scipy.special import expit

from tidefeed.lab.worlds.visitors import STEP_S, Event, Reaction, Visitors

SUBJECTS = ("travel", "cars", "food", "games", "fashion", "money")
FORMATS = ("native", "banner", "video", "takeover")
AUDIENCES = ("teen", "parent", "senior")
LIST = 6
_PREMIUM = np.array([1.0, 1.1, 1.3, 1.6])  # on the price of a click, by format
_ANNOYANCE = np.array([0.1, 0.3, 0.9, 1.6])  # taken from the log odds of staying, by format
_NOTICED = np.array([1.0, 0.95, 0.85, 0.75, 0.6, 0.5, 0.4])  # by slot
_RESENTED = np.array([2.0, 1.4, 1.0, 0.8, 0.7, 0.65, 0.6])
_TOUCHINESS = np.array([0.7, 1.0, 1.4])  # by audience
_POSTS, _CANDIDATES = 200, 20
_LIVE_ADS = 60  # one begins and one ends in each step


class AdFeed(Visitors):
    """A list's `reward` is what it is expected to bring: its income, and 1 for staying or -1 for leaving."""

    def __init__(self, seed: int, start: float, surface: str = "default", people: int = 300) -> None:
        super().__init__(seed, start, people, surface)
        rng = self.rng
        self._audience = rng.integers(len(AUDIENCES), size=people)
        shared = rng.normal(0, 0.7, (len(AUDIENCES), len(SUBJECTS)))
        self._interest = shared[self._audience] + rng.normal(0, 0.4, (people, len(SUBJECTS)))
        self._patience = rng.normal(1.8, 0.3, people)
        self._fatigue = np.zeros(people)
        self._posts = {
            f"{surface}-post{n}": (int(rng.integers(len(SUBJECTS))), rng.normal(0, 0.5))
            for n in range(_POSTS)
        }
        self._post_ids = list(self._posts)
        self._ads: dict[str, tuple[int, int, float, float]] = {}  # subject, format, quality, value
        self._campaigns = 0

    def publish(self) -> list[Event]:
        if self.steps:
            del self._ads[next(iter(self._ads))]
            return [self._campaign(_LIVE_ADS)]
        posts = [{"item_id": post, "category": SUBJECTS[facts[0]]} for post, facts in self._posts.items()]
        return posts + [self._campaign(steps) for steps in range(1, _LIVE_ADS + 1)]

    def _campaign(self, steps: int) -> Event:
        rng, ad = self.rng, f"{self.surface}-ad{self._campaigns}"
        subject, form = int(rng.integers(len(SUBJECTS))), int(rng.integers(len(FORMATS)))
        value = round(float(6 * _PREMIUM[form] * rng.lognormal(0, 0.5)), 2)
        self._ads[ad] = subject, form, rng.normal(0, 0.4), value
        self._campaigns += 1
        return {
            "item_id": ad,
            "category": SUBJECTS[subject],
            "features": {"format": FORMATS[form]},
            "ad": {"value": value},
            "expires_at": self.now + (steps - 1) * STEP_S,
        }

    def describe(self, person: int) -> Event:
        return {"features": {"audience": AUDIENCES[self._audience[person]]}}

    def ask(self, person: int, luck: np.random.Generator, *, arriving: bool) -> Event:
        if arriving:
            self._fatigue[person] = 0
        posts, live = luck.choice(_POSTS, _CANDIDATES, replace=False), list(self._ads)
        ads = luck.choice(len(live), luck.integers(5, 11), replace=False)
        return {
            "k": LIST,
            "candidates": [self._post_ids[post] for post in posts],
            "ads": [live[ad] for ad in ads],
        }

    def browse(self, person: int, items: list[Event], luck: np.random.Generator) -> Reaction:
        ids, interest = [item["item_id"] for item in items], self._interest[person]
        posts = [each for each in ids if each in self._posts][:LIST]
        ad_luck, *post_luck = luck.random(1 + LIST)
        clicks = [
            {"item_id": post}
            for post, draw, noticed in zip(posts, post_luck, _NOTICED, strict=False)
            if draw < noticed * expit(-1.8 + interest[self._posts[post][0]] + self._posts[post][1])
        ]
        mood, expected, income = self._patience[person] + 0.3 * bool(clicks), 0.0, 0.0
        fatigue, self._fatigue[person] = self._fatigue[person], self._fatigue[person] / 2
        for slot, ad in enumerate(ids[: LIST + 1]):
            if ad not in self._ads:
                continue
            subject, form, quality, value = self._ads[ad]
            beside = [
                self._posts[each][0] for each in ids[max(slot - 1, 0) : slot + 2] if each in self._posts
            ]
            chance = _NOTICED[slot] * expit(-1.9 + interest[subject] + quality)
            resented = (
                _RESENTED[slot] * _TOUCHINESS[self._audience[person]] * (0.7 if subject in beside else 1)
            )
            mood -= _ANNOYANCE[form] * resented * (1 + fatigue / 2)
            self._fatigue[person] += 1
            expected += chance * value
            if ad_luck < chance:
                clicks.append({"item_id": ad})
                income += value
        stay = float(expit(mood))
        return Reaction(clicks, stay, float(expected) + 2 * stay - 1, income)

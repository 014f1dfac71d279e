"""A news site whose stories are about people and bodies that form a graph.

Each reader follows two of them, and cares about the others by how near they are in the graph. Stories are
short-lived and most names come up seldom, so a reader's next story rarely shares a name with their last.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path
from scipy.special import expit

from tidefeed.lab.worlds.visitors import Event, Reaction, Visitors

DESKS = {
    "sport": ("wins", "injury", "final", "transfer", "season", "defeat"),
    "business": ("profit", "merger", "shares", "layoffs", "deal", "forecast"),
    "politics": ("vote", "bill", "inquiry", "campaign", "speech", "resigns"),
    "culture": ("premiere", "tour", "award", "album", "review", "festival"),
}
AGES = ("18-29", "30-49", "50+")
_FILLERS = ("after", "new", "says", "amid", "why", "first", "over", "could", "latest", "big", "as", "plan")
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_BODIES, _MEMBERS, _TOWNS = 24, 20, 12  # a body is a club, firm, party or troupe
_ARCHIVE, _STORIES_A_STEP, _CURRENT, _CANDIDATES, _EARLIER_READS = 400, 15, 150, 40, 8
_CARE = np.array([1.0, 0.9, 0.7, 0.15, 0.0])  # by hops from the nearest one that the reader follows
_ATTENTION = np.array([1.0, 0.85, 0.7, 0.6, 0.5, 0.45])

Triple = tuple[str, str, str, float]  # head, relation, tail, confidence


class Newsroom(Visitors):
    def __init__(self, seed: int, start: float, surface: str = "default", people: int = 300) -> None:
        super().__init__(seed, start, people, surface)
        rng, self._known = self.rng, _BODIES * (1 + _MEMBERS)  # the bodies, then their members
        self._body = np.arange(self._known) % _BODIES
        self._names = [
            " ".join("".join(rng.choice(_SYLLABLES, 3)).title() for _ in range(rng.integers(1, 3)))
            for _ in range(self._known + _TOWNS)
        ]
        self._facts = self._draw_facts()
        heads, tails = ([fact[end] for fact in self._facts] for end in (0, 2))
        links = coo_array((np.ones(len(heads)), (heads, tails)), (len(self._names),) * 2)
        self._hops = shortest_path(links.tocsr(), directed=False, unweighted=True)[:, : self._known]
        self._rumours = rng.integers(self._known, size=(len(self._facts) // 10, 2)).tolist()
        self._age = rng.integers(len(AGES), size=people)
        shared = rng.normal(0, 0.4, (len(AGES), len(DESKS)))
        self._taste = shared[self._age] + rng.normal(0, 0.3, (people, len(DESKS)))
        leaning = np.exp(self._taste[:, self._body % len(DESKS)])
        followed = [rng.choice(self._known, 2, replace=False, p=each / each.sum()) for each in leaning]
        nearest = self._hops[np.array(followed)].min(1)
        self._care = _CARE[np.minimum(nearest, len(_CARE) - 1).astype(int)]  # [people, entities]
        self._stories: list[tuple[list[int], float]] = []  # whom each is about, and how good it is
        self._read: list[set[int]] = [set() for _ in range(people)]

    def _draw_facts(self) -> list[tuple[int, str, int]]:
        rng, facts = self.rng, set()
        for body in range(_BODIES):
            facts.add((body, "based_in", self._known + int(rng.integers(_TOWNS))))
            facts.add((body, "rival_of", (body + len(DESKS) * int(rng.integers(1, 4))) % _BODIES))
        for member in range(_BODIES, self._known):
            body = int(self._body[member])
            facts.add((member, "member_of", body))
            for colleague in body + _BODIES * rng.integers(1, 1 + _MEMBERS, size=2):
                facts.add((member, "works_with", int(colleague)))
            if rng.random() < 0.2:
                facts.add((member, "born_in", self._known + int(rng.integers(_TOWNS))))
            if rng.random() < 0.05:
                facts.add((member, "married_to", int(rng.integers(_BODIES, self._known))))
        return sorted(fact for fact in facts if fact[0] != fact[2])

    def triples(self) -> list[Triple]:
        """The graph as an extractor would give it: a tenth is missing, and false links are unsure."""
        true = [(f"Q{h}", r, f"Q{t}", 0.95) for n, (h, r, t) in enumerate(self._facts) if n % 10]
        return true + [(f"Q{head}", "works_with", f"Q{tail}", 0.4) for head, tail in self._rumours]

    def publish(self) -> list[Event]:
        return [self._write() for _ in range(_STORIES_A_STEP if self.steps else _ARCHIVE)]

    def _write(self) -> Event:
        rng = self.rng
        about = [int(rng.integers(self._known))]
        if rng.random() < 0.6:
            about.append(int(rng.choice(np.flatnonzero(self._hops[about[0]] == 1))))
        desk = list(DESKS)[self._body[about[0]] % len(DESKS)]
        named = [entity for entity in about if entity == about[0] or rng.random() < 0.7]
        parts = [
            *(self._names[each] for each in named),
            *rng.choice(DESKS[desk], 2),
            *rng.choice(_FILLERS, 3),
        ]
        self._stories.append((about, rng.normal(0, 0.4)))
        return {
            "item_id": self._story_id(len(self._stories) - 1),
            "title": " ".join(rng.permutation(parts)),
            "category": desk,
            "entities": [
                {"id": f"Q{each}", "mention": self._names[each]} if each in named else f"Q{each}"
                for each in about
            ],
        }

    def _story_id(self, story: int) -> str:
        return f"{self.surface}-n{story}"

    def _appeal(self, person: int, story: int) -> float:
        about, quality = self._stories[story]
        taste = self._taste[person, self._body[about[0]] % len(DESKS)]
        return float(expit(-3.2 + 3.5 * self._care[person, about].max() + taste + quality))

    def describe(self, person: int) -> Event:
        """Readers come with a few earlier reads from the archive."""
        browsed = self.rng.permutation(_ARCHIVE - _CURRENT)[:100]
        luck = self.rng.random(len(browsed))
        read = [
            story for story, each in zip(browsed, luck, strict=True) if each < self._appeal(person, story)
        ]
        history = [self._story_id(story) for story in read[:_EARLIER_READS]]
        return {"features": {"age": AGES[self._age[person]]}, "history": history}

    def ask(self, person: int, luck: np.random.Generator, *, arriving: bool) -> Event:
        current = len(self._stories) - 1 - luck.choice(_CURRENT, _CANDIDATES, replace=False)
        unread = [self._story_id(story) for story in current if story not in self._read[person]]
        return {"k": len(_ATTENTION), "candidates": unread}

    def browse(self, person: int, items: list[Event], luck: np.random.Generator) -> Reaction:
        stories = [int(item["item_id"].rpartition("-n")[2]) for item in items]
        read = [
            story
            for story, attention, draw in zip(stories, _ATTENTION, luck.random(len(_ATTENTION)), strict=False)
            if draw < attention * self._appeal(person, story)
        ]
        self._read[person].update(read)
        clicks = [{"item_id": self._story_id(story)} for story in read]
        return Reaction(clicks, 0.65 if read else 0.5, float(len(read)))

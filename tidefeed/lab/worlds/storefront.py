"""A shop's page of tiles on a phone. Eyes rest on the middle of the screen, and not on its first row.

Shoppers come on an errand in one department, which only their clicks in that visit give away. Tiles of one
department that touch take clicks from each other, and a page with no click is likelier to be the last.
"""

import numpy as np
from scipy.special import expit

from tidefeed.lab.worlds.visitors import Event, Reaction, Visitors

# The chance that a tile is looked at. The top row lies under a banner, and the thumb is on the right.
ATTENTION = np.array([[0.25, 0.35], [0.45, 0.70], [0.70, 1.00], [0.45, 0.80], [0.20, 0.30]])
GRID = ROWS, COLUMNS = ATTENTION.shape
DEPARTMENTS = ("garden", "kitchen", "toys", "shoes", "audio", "books", "tools", "beauty")
HOUSEHOLDS = ("student", "family", "couple", "retired")
_BRANDS, _PRODUCTS, _CANDIDATES = 6, 400, 40
_PURCHASE = 5  # its worth, in clicks
_CROWDING = 0.85  # what is left of a tile's appeal for each neighbour from its department


class Storefront(Visitors):
    def __init__(self, seed: int, start: float, surface: str = "default", people: int = 300) -> None:
        super().__init__(seed, start, people, surface)
        rng = self.rng
        self._department = rng.integers(len(DEPARTMENTS), size=_PRODUCTS)
        self._brand = rng.integers(_BRANDS, size=_PRODUCTS)
        self._quality = rng.normal(0, 0.5, _PRODUCTS)
        self._household = rng.integers(len(HOUSEHOLDS), size=people)
        shared = rng.normal(0, 0.8, (len(HOUSEHOLDS), len(DEPARTMENTS)))
        self._interest = shared[self._household] + rng.normal(0, 0.5, (people, len(DEPARTMENTS)))
        self._loyalty = rng.normal(0, 0.4, (people, _BRANDS))
        self._errand = np.zeros(people, int)
        self._ids = [f"{surface}-p{product}" for product in range(_PRODUCTS)]
        self._products = {item_id: product for product, item_id in enumerate(self._ids)}

    def publish(self) -> list[Event]:
        if self.steps:
            return []
        return [
            {"item_id": item_id, "category": DEPARTMENTS[department], "provider": f"brand {brand}"}
            for item_id, department, brand in zip(self._ids, self._department, self._brand, strict=True)
        ]

    def describe(self, person: int) -> Event:
        return {"features": {"household": HOUSEHOLDS[self._household[person]]}}

    def ask(self, person: int, luck: np.random.Generator, *, arriving: bool) -> Event:
        in_stock = luck.choice(_PRODUCTS, _CANDIDATES, replace=False)
        if arriving:
            self._errand[person] = np.argmax(self._interest[person] + luck.gumbel(size=len(DEPARTMENTS)))
        return {"k": ATTENTION.size, "candidates": [self._ids[product] for product in in_stock]}

    def browse(self, person: int, items: list[Event], luck: np.random.Generator) -> Reaction:
        """Items fill the page row by row, which is also what their `row` and `col` say."""
        products = np.array([self._products[item["item_id"]] for item in items[: ATTENTION.size]])
        departments, count = self._department[products], len(products)
        wanted = departments == self._errand[person]
        appeal = expit(
            -2.6
            + 2.0 * wanted
            + 0.7 * self._interest[person, departments]
            + self._loyalty[person, self._brand[products]]
            + self._quality[products]
        )
        rows, columns = np.divmod(np.arange(count), COLUMNS)
        touching = abs(rows[:, None] - rows) + abs(columns[:, None] - columns) == 1
        rivals = (touching & (departments[:, None] == departments)).sum(1)
        click_luck, purchase_luck = luck.random((2, ATTENTION.size))[:, :count]
        clicked = click_luck < ATTENTION.ravel()[:count] * appeal * _CROWDING**rivals
        bought = clicked & (purchase_luck < np.where(wanted, 0.15, 0.04))
        clicks = [
            {"item_id": self._ids[product], "kind": kind}
            for kind, chosen in (("click", clicked), ("purchase", bought))
            for product in products[chosen]
        ]
        reward = (clicked & ~bought).sum() + _PURCHASE * bought.sum()
        return Reaction(clicks, 0.8 if clicked.any() else 0.55, float(reward))

"""A shop's strip of four products, which a shopper refreshes until they leave.

On each visit a shopper is in the market for about a third of the departments, and has a budget. Neither is
told. A department that they pass over is probably not one of today's, so skips say what to stop showing
before any click has. A product that they have passed over in this visit appeals less the next time.
"""

import numpy as np
from scipy.special import expit

from tidefeed.lab.worlds.visitors import Event, Reaction, Visitors

DEPARTMENTS = ("phones", "laptops", "cameras", "coats", "shoes", "bags", "pans", "lamps", "tents", "bikes")
PRICES = ("low", "middle", "high")
AGES = ("teens", "twenties", "forties", "sixties")
ATTENTION = np.array([1.0, 0.9, 0.8, 0.7])  # the chance that each place in the strip is looked at
_PRODUCTS, _CANDIDATES = 500, 30
_PURCHASE = 5  # its worth, in clicks


class Shop(Visitors):
    def __init__(self, seed: int, start: float, surface: str = "default", people: int = 200) -> None:
        super().__init__(seed, start, people, surface)
        rng = self.rng
        self._department = rng.integers(len(DEPARTMENTS), size=_PRODUCTS)
        self._price = rng.integers(len(PRICES), size=_PRODUCTS)
        self._quality = rng.normal(0, 0.4, _PRODUCTS)
        self._age = rng.integers(len(AGES), size=people)
        shared = rng.normal(0, 0.5, (len(AGES), len(DEPARTMENTS)))
        self._habit = expit(-0.9 + shared[self._age] + rng.normal(0, 0.5, (people, len(DEPARTMENTS))))
        self._wanted = np.zeros((people, len(DEPARTMENTS)), bool)
        self._budget = np.zeros(people, int)
        self._passed = np.zeros((people, _PRODUCTS), bool)
        self._ids = [f"{surface}-p{product}" for product in range(_PRODUCTS)]
        self._products = {item_id: product for product, item_id in enumerate(self._ids)}

    def publish(self) -> list[Event]:
        if self.steps:
            return []
        return [
            {"item_id": item_id, "category": DEPARTMENTS[department], "features": {"price": PRICES[price]}}
            for item_id, department, price in zip(self._ids, self._department, self._price, strict=True)
        ]

    def describe(self, person: int) -> Event:
        return {"features": {"age": AGES[self._age[person]]}}

    def ask(self, person: int, luck: np.random.Generator, *, arriving: bool) -> Event:
        in_stock = luck.choice(_PRODUCTS, _CANDIDATES, replace=False)
        if arriving:
            self._wanted[person] = luck.random(len(DEPARTMENTS)) < self._habit[person]
            self._budget[person] = luck.integers(len(PRICES))
            self._passed[person] = False
        return {"k": len(ATTENTION), "candidates": [self._ids[product] for product in in_stock]}

    def browse(self, person: int, items: list[Event], luck: np.random.Generator) -> Reaction:
        products = np.array([self._products[item["item_id"]] for item in items[: len(ATTENTION)]])
        wanted = self._wanted[person, self._department[products]]
        affordable = self._price[products] <= self._budget[person]
        appeal = expit(
            -3.8 + 3.2 * wanted + 0.6 * affordable + self._quality[products] - self._passed[person, products]
        )
        click_luck, purchase_luck = luck.random((2, len(ATTENTION)))[:, : len(products)]
        clicked = click_luck < ATTENTION[: len(products)] * appeal
        bought = clicked & (purchase_luck < np.where(wanted & affordable, 0.12, 0.02))
        self._passed[person, products[~clicked]] = True
        clicks = [
            {"item_id": self._ids[product], "kind": kind}
            for kind, chosen in (("click", clicked), ("purchase", bought))
            for product in products[chosen]
        ]
        reward = (clicked & ~bought).sum() + _PURCHASE * bought.sum()
        return Reaction(clicks, 0.9 if clicked.any() else 0.75, float(reward))

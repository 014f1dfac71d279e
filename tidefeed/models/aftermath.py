"""What a click on an item does to its user's visits in the next day, as a sum over the item's tokens.

    returns = baseline(state) + Σ over shown items of (clicked − P(click)) · Σ over their tokens of effect

One click moves a day's visits by a small part of their noise, which a network under replay cannot see. This
is a ridge regression on all matured lists. Only the surprise in a click counts, since what the click model
expected says who the user is, and not what the click did (Robinson, 1988). The ridge is that which makes the
data likeliest, and every effect stays zero until that is clearly likelier than there being none.
"""

import numpy as np
import torch
from scipy.sparse import coo_array

from tidefeed.core.codec import Array
from tidefeed.features.drn import STATE_WIDTH
from tidefeed.features.tokens import VOCABULARY
from tidefeed.models.states import Weights

_COLUMNS = 1021  # tokens share them by remainder
_CONTROLS = STATE_WIDTH + 2  # with a constant, and the effect that every click has
_MEMORY = 200_000  # lists
_EVIDENCE = 3.0  # log-likelihood over no effects; chance gives that about once in 140 times
_PRIORS = np.geomspace(1e-6, 1, 30)  # an effect's variance, over the noise's


class Aftermath:
    def __init__(self) -> None:
        # Sums of products, in which the last column is the outcome.
        self._sums: dict[str, Array] = {
            "baseline": np.zeros((_CONTROLS, _CONTROLS + 1)),
            "effects": np.zeros((_COLUMNS, _COLUMNS + 1), np.float32),
            "noise": np.zeros(1),
        }
        self._proven = False  # it stays so, since acting on an effect takes away its evidence

    def learn(self, states: Array, returns: Array, owners: Array, surprises: Array, tokens: Array) -> None:
        """The first two have a row for each list. The rest have one for each item; `owners` is its list."""
        sums, count = self._sums, len(returns)
        for each in sums.values():
            each *= 1 - count / _MEMORY
        controls = np.column_stack([states, np.ones(count), np.bincount(owners, surprises, count)])
        sums["baseline"] += controls.T @ np.column_stack([controls, returns])
        baseline = np.linalg.solve(sums["baseline"][:, :-1] + np.eye(_CONTROLS), sums["baseline"][:, -1])
        residuals = returns - controls @ baseline
        item, place = tokens.nonzero()
        cells = owners[item], tokens[item, place] % _COLUMNS
        inputs = coo_array((surprises[item], cells), (count, _COLUMNS)).tocsr()
        sums["effects"][:, :-1] += (inputs.T @ inputs).toarray()
        sums["effects"][:, -1] += inputs.T @ residuals
        sums["noise"] += inputs.power(2).sum(1) @ residuals**2  # weighted, as lists differ in theirs

    def effects(self) -> Array:
        """[VOCABULARY] the visits that each token adds to those after the usual click."""
        sums, found = self._sums["effects"], np.zeros(_COLUMNS)
        (used,) = sums.diagonal().nonzero()
        if len(used) and (noise := self._sums["noise"][0] / sums.trace()):
            sizes, axes = np.linalg.eigh(sums[np.ix_(used, used)].astype(float))
            moments, ridged = axes.T @ sums[used, -1], sizes.clip(0) + 1 / _PRIORS[:, None]
            evidence = (moments**2 / ridged / noise - np.log(ridged * _PRIORS[:, None])).sum(1) / 2
            self._proven |= bool(evidence.max() > _EVIDENCE)
            if self._proven:
                found[used] = axes @ (moments / ridged[evidence.argmax()])
        return np.resize(found, VOCABULARY)

    def state(self) -> Weights:
        return {name: torch.tensor(each) for name, each in (self._sums | {"proven": self._proven}).items()}

    def load(self, state: Weights) -> None:
        self._sums = {name: state[name].numpy().copy() for name in self._sums}
        self._proven = bool(state["proven"])

"""DEAR's reward, and the running means that free its network from the unit of income.

    r = r_ad + α · r_ex        r_ex = 1 if the user stays, and the leave reward if not
    Q = P(paid) · worth + α · E[r_ex] + γ · P(stay) · E[max Q' | stay]

Each head gives only its departure from a mean that is kept here. Q is in units of `scale`.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tidefeed.core.codec import Array
from tidefeed.serving.dear import DearOptions

PAID, WORTH, STAY, FUTURE = range(HEADS := 4)
_KEPT = 0.999  # of the sums at each step: long enough to hold some clicks when they are rare
_FUTURE_KEPT = 0.9


def reward(income: Tensor, stayed: Tensor, alpha: Tensor | float, leave_reward: float) -> Tensor:
    """`stayed` is 1 or 0, or the chance of it."""
    return income + alpha * (leave_reward + (1 - leave_reward) * stayed)


class Ledger(nn.Module):
    def __init__(self, options: DearOptions) -> None:
        super().__init__()
        self._options = options
        self.sums = nn.Buffer(torch.zeros(5, 2, dtype=torch.float64))  # rows as in `count`: total, and number
        self.levels = nn.Buffer(torch.zeros(HEADS, 1))
        self.rate, self.typical, self.alpha, self.scale = (nn.Buffer(torch.zeros(())) for _ in range(4))
        self.count([], [], [], [])

    def count(
        self,
        incomes: Sequence[float] | Array,
        stated: Sequence[float] | Array,
        stays: Sequence[float] | Array,
        futures: Sequence[float] | Array,
    ) -> None:
        """Adds a batch: each placed ad's income, the stated values on offer, and the known labels."""
        incomes = np.asarray(incomes, np.float64)
        rows = incomes > 0, incomes[incomes > 0], stated, stays, futures
        sums = self.sums.cpu().numpy() * np.array([_KEPT] * 4 + [_FUTURE_KEPT])[:, None]
        sums += [(np.sum(row, dtype=np.float64), len(row)) for row in rows]
        (paid, ads), (income, _), (offered, offers), (stayed, known), (future, followed) = sums.tolist()
        # Each mean has a weak prior. That of a click's income is the mean stated value.
        rate, stay = (paid + 0.5) / (ads + 10), (stayed + 3) / (known + 4)
        if offers > 1e-6:
            typical = (income + offered / offers) / (paid + 1)
        else:
            typical = income / paid if paid > 1e-200 else 1.0
        typical = max(typical, 1e-20)
        alpha = rate * typical if self._options.alpha is None else self._options.alpha
        levels = [math.log(rate / (1 - rate)), 0, math.log(stay / (1 - stay)), future / (followed + 1)]
        self.sums.copy_(torch.from_numpy(sums))
        self.levels.copy_(torch.tensor(levels)[:, None])
        for buffer, value in zip(
            (self.rate, self.typical, self.alpha, self.scale),
            (rate, typical, alpha, rate * typical + alpha),
            strict=True,
        ):
            buffer.fill_(value)

    def q(self, heads: Tensor, worth: Tensor) -> Tensor:
        """[m, heads, locations], [m, 1] → [m, locations]"""
        options = self._options
        if not options.factored:
            return heads.squeeze(1)
        paid, factor, stay, future = (heads + self.levels).flatten(1).split(int(heads.shape[2]), 1)
        income, stay = paid.sigmoid() * factor.clamp(max=20).exp() * worth, stay.sigmoid()
        now = reward(income, stay, self.alpha, options.leave_reward) / self.scale
        return now + options.gamma * stay * future

"""A user fitted on a log, as the DEERS and DeepPage papers make their simulator.

    h₊ = GRU₊(the last ten positives)    h₋ = GRU₋(the last ten skips)
    P(skip, click, strong) = softmax(MLP([h₊; h₋; a; h₊ ⊙ a; h₋ ⊙ a; slot, the user's past rates]))

It has no user id, so it carries over to users that it was not fitted on.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from msgspec import Struct
from torch import Tensor, nn

from tidefeed.core.codec import Array
from tidefeed.core.events import Item
from tidefeed.features.join import reward
from tidefeed.lab.evaluation.bootstrap import ratio
from tidefeed.lab.history import Logged

CLASSES = ("skip", "click", "strong")  # strong: worth more than a click, as a like or a purchase is
_MEMORY, _WIDTH = 10, 16
_PASSES, _LEAST_STEPS, _BATCH = 2, 300, 256


def class_of(kinds: list[str], rewards: Mapping[str, float]) -> int:
    earned = reward(kinds, rewards)
    return 0 if earned <= 0 else 1 if earned <= rewards["click"] else 2


@dataclass
class Reader:
    """What the user model knows of one user. Item 0 is padding."""

    liked: list[int] = field(default_factory=lambda: [0] * _MEMORY)
    skipped: list[int] = field(default_factory=lambda: [0] * _MEMORY)
    counts: list[int] = field(default_factory=lambda: [0] * len(CLASSES))

    def facing(self, item: int, slot: int) -> list[int]:
        return [item, *self.liked, *self.skipped, slot, *self.counts]

    def take(self, item: int, outcome: int) -> None:
        trail = self.liked if outcome else self.skipped
        trail[:] = *trail[1:], item
        self.counts[outcome] += 1


class Accuracy(Struct):
    rows: int
    accuracy: float
    majority_rate: float  # the accuracy of always naming the commonest class
    log_loss: float
    base_log_loss: float  # of always giving the classes' shares
    share: dict[str, float]
    recall: dict[str, float]
    precision: dict[str, float]


class _Network(nn.Module):
    def __init__(self, terms: Tensor, shares: Array) -> None:
        super().__init__()
        self._terms = terms  # [items, 4]
        self.embed = nn.Embedding(int(terms.max()) + 1, _WIDTH, padding_idx=0)
        self.embed.weight.data *= 0.05
        self.liked, self.skipped = (nn.GRU(_WIDTH, _WIDTH, batch_first=True) for _ in "12")
        self.out = nn.Linear(64, len(CLASSES))
        self.out.bias.data = torch.tensor(np.log(shares), dtype=torch.float32)
        self.hidden = nn.Linear(5 * _WIDTH + 1 + 2 * len(CLASSES), 64)

    def forward(self, rows: Tensor) -> Tensor:
        items, slot, counts = rows.split([1 + 2 * _MEMORY, 1, len(CLASSES)], 1)
        own, liked, skipped = self.embed(self._terms[items]).sum(2).split([1, _MEMORY, _MEMORY], 1)
        own, liked, skipped = own[:, 0], self.liked(liked)[1][0], self.skipped(skipped)[1][0]  # [n, _WIDTH]
        rates = (counts + 0.5) / (counts + 0.5).sum(1, keepdim=True)
        # A long session must not run far past the counts that the log had.
        numbers = slot.log1p(), rates, counts.clamp(max=_MEMORY).log1p() / 2
        return self.out(
            self.hidden(torch.cat([own, liked, skipped, own * liked, own * skipped, *numbers], 1)).relu()
        )


class UserModel:
    def __init__(self, lists: list[Logged], items: Mapping[str, Item], rewards: Mapping[str, float]) -> None:
        """Each shown item is an example that sees only earlier lists. `fit` picks among them."""
        shown = dict.fromkeys(item for logged in lists for item in logged.shown)
        self.numbers = {item: number for number, item in enumerate(shown, 1)}
        self.readers: dict[str, Reader] = {}  # as they are at the end of the log
        self._terms = _terms(shown, items)
        kinds: list[Counter[tuple[str, ...]]] = [Counter([each]) for each in ((), ("click",), ("purchase",))]
        blocks, outcomes = [], []
        for logged in lists:
            reader = self.readers.setdefault(logged.user, Reader()) if logged.user else Reader()
            facing = [
                reader.facing(self.numbers[item], slot or 0) for item, (slot, _) in logged.shown.items()
            ]
            blocks.append(np.array(facing, np.int32).reshape(-1, len(reader.facing(0, 0))))
            for item in logged.shown:
                own = sorted(set(logged.kinds.get(item, [])))
                outcomes.append(outcome := class_of(own, rewards))
                reader.take(self.numbers[item], outcome)
                kinds[outcome][tuple(own)] += 2
        self.kinds = [list(counter.most_common(1)[0][0]) for counter in kinds]  # what each class usually is
        self._rows, self._outcomes = np.concatenate(blocks), np.array(outcomes)

    def fit(self, chosen: Array, seed: int) -> None:
        """`chosen` [rows] is true for the examples to learn from."""
        rows, outcomes = torch.from_numpy(self._rows[chosen]), torch.from_numpy(self._outcomes[chosen])
        counts = np.bincount(outcomes, minlength=len(CLASSES)) + 0.01
        self._shares = counts / counts.sum()
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self._network = network = _Network(self._terms, self._shares)
            steps = max(_LEAST_STEPS, _PASSES * len(rows) // _BATCH)
            optimiser = torch.optim.Adam(network.parameters(), 5e-3, weight_decay=1e-4, fused=True)
            schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.05, steps)
            for batch in torch.randint(len(rows), (steps, min(_BATCH, len(rows) // 20 + 1))):
                optimiser.zero_grad()
                nn.functional.cross_entropy(network(rows[batch]), outcomes[batch]).backward()
                optimiser.step()
                schedule.step()

    @torch.no_grad()
    def chances(self, rows: Array) -> Array:
        """[n, classes] for rows made by `Reader.facing`."""
        return torch.cat(
            [self._network(part).softmax(1) for part in torch.from_numpy(rows).split(4096)]
        ).numpy()

    def accuracy(self, chosen: Array) -> Accuracy:
        truth, chances = self._outcomes[chosen], self.chances(self._rows[chosen])
        guess = chances.argmax(1)
        real, named, right = (
            np.bincount(x, minlength=len(CLASSES)) for x in (truth, guess, truth[truth == guess])
        )
        return Accuracy(
            len(truth),
            float(right.sum() / len(truth)),
            float(real.max() / len(truth)),
            float(-np.log(chances[np.arange(len(truth)), truth]).mean()),
            float(-np.log(self._shares[truth]).mean()),
            *(
                dict(zip(CLASSES, values.tolist(), strict=True))
                for values in (real / len(truth), ratio(right, real), ratio(right, named))
            ),
        )


def _terms(ids: Iterable[str], items: Mapping[str, Item]) -> Tensor:
    numbers: dict[tuple[int, str | int], int] = {}
    described = [items.get(each) or Item(each) for each in ids]
    values = [(item.item_id, item.category, item.topic, item.provider) for item in described]
    table = [
        [0 if term[1] == "" else numbers.setdefault(term, len(numbers) + 1) for term in enumerate(row)]
        for row in values
    ]
    return torch.tensor([[0] * 4, *table])

"""DKN (Wang et al., WWW 2018): the chance of a click, from a title and the titles clicked before.

    s_k = softmax H([e(t_k); e(t)])      e(user) = Σ s_k · e(t_k)      p = G([e(user); e(t)])

It is trained on log loss. The graph's vectors are inputs and not weights, so a large graph adds nothing to a
step or a checkpoint.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from tidefeed.core.codec import Array, encode
from tidefeed.core.errors import DamagedError
from tidefeed.core.records import Transition
from tidefeed.core.settings import LearningSettings
from tidefeed.features.drn import encode_request
from tidefeed.features.knowledge import Knowledge, read_knowledge
from tidefeed.features.sequences import Deck
from tidefeed.features.snapshot import Snapshot, shown
from tidefeed.models.dkn_network import Batch, DknNetwork, ItemGraph, RequestGraph
from tidefeed.models.learner import Graphs, Learner, Traceable
from tidefeed.models.states import Weights
from tidefeed.serving.dkn import DknOptions

_REQUEST_AXES = {"history": [0], "candidates": [0], "tokens": [1], "bags": [2], "action": [0]}


@dataclass(slots=True)
class Example:
    candidates: Array  # [n] cards
    history: Array  # [h] cards
    side: dict[str, Array]
    labels: Array  # [n, 3] slot, clicked, and 1


def _stack(arrays: Sequence[Array]) -> Array:
    """On a new first axis. Every other axis is filled up with zeros to the longest, and to at least 1."""
    sizes = (max(1, *axis) for axis in zip(*(array.shape for array in arrays), strict=True))
    stacked = np.zeros((len(arrays), *sizes), arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return stacked


def _densify(weight: Tensor) -> None:
    """AdamW needs a dense gradient. Made once, it costs far less than one for each of the five look-ups."""
    assert weight.grad is not None
    weight.grad = weight.grad.to_dense()


class DknLearner(Learner[DknNetwork, Example]):
    least_batch = 16  # half of a smaller step's cost is Adam's pass over the embeddings

    def __init__(self, options: DknOptions, learning: LearningSettings) -> None:
        self._knowledge = read_knowledge(options.graph) if options.graph else encode(Knowledge())
        self._options, self._reader = options, options.reader(self._knowledge)
        super().__init__(lambda: DknNetwork(options, self._reader.knowledge), learning, options.learning_rate)
        self.online.embed.weight.register_post_accumulate_grad_hook(_densify)
        # Saved weights fit only a state with the same names, and these give the weights their meaning.
        form = options.model_dump_json(
            include={"knowledge", "transform", "attention", "output", "side_inputs"}
        )
        self._seal = f"seal/{sha256(self._knowledge + form.encode()).hexdigest()}"

    def inputs(self, snapshot: Snapshot, labels: Array) -> Example:
        options, past = self._options, snapshot.past
        side = encode_request(snapshot) if options.side_inputs and options.output != "cosine" else {}
        return Example(snapshot.cards(), past.cards[past.clicked][-options.history :], side, labels)

    def example(self, transition: Transition) -> Example:
        pairs = zip(transition.slots, transition.rewards, strict=True)
        labels = np.array([(slot, reward > 0, 1) for slot, reward in pairs], np.float32)
        return self.inputs(shown(transition.step), labels)

    def collate(self, examples: Sequence[Example]) -> tuple[Batch, Batch]:
        """The batch's distinct cards, and its lists."""
        deck = Deck()

        def rows(cards: Array) -> Array:
            return np.array(deck.rows(cards), np.int64)

        lists = {
            "candidates": _stack([rows(each.candidates) for each in examples]),
            "history": _stack([rows(each.history) for each in examples]),
            "clicked": _stack([np.ones(len(each.history), np.float32) for each in examples]),
            "labels": _stack([each.labels for each in examples]),
        }
        for name in examples[0].side:
            stacked = _stack([each.side[name] for each in examples])
            lists[name] = stacked if name == "action" else stacked[:, 0]
        return self.tensors(self._reader.arrays(deck)), self.tensors(lists)

    def _log_losses(
        self, network: DknNetwork, examples: Sequence[Example], *, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Each list's summed loss, and its length."""
        cards, lists = self.collate(examples)
        slots, clicked, real = lists["labels"].unbind(2)
        logits = network(cards, lists, training=training) + network.slot_shift(slots.long())
        return binary_cross_entropy_with_logits(logits, clicked, real, reduction="none").sum(1), real.sum(1)

    def step(self, examples: Sequence[Example]) -> float:
        losses, lengths = self._log_losses(self.online, examples, training=True)
        return self.descend(losses.sum() / lengths.sum())

    def follow(self) -> None:
        """Nothing is bootstrapped, so there is no target to keep up."""

    def misfit(self, network: DknNetwork, examples: Sequence[Example]) -> Tensor:
        parts = (examples[start : start + 64] for start in range(0, len(examples), 64))  # to bound memory
        return torch.cat([torch.div(*self._log_losses(network, part)) for part in parts])

    def graphs(self, example: Example) -> Graphs:
        options, network = self._options, self.served()
        cards = self._reader.arrays([*example.candidates, *example.history])
        # ONNX drops an input that nothing reads, and then refuses to be fed it.
        unread = {
            "item_tokens": not options.side_inputs,
            "entity_tokens": options.knowledge in ("context", "none"),
            "entities": options.knowledge in ("context", "none"),
            "contexts": options.knowledge in ("entity", "none"),
        }
        cards = {name: array for name, array in cards.items() if not unread.get(name)}
        rows = network.items({name: torch.from_numpy(array) for name, array in cards.items()}).numpy()
        count = len(example.candidates)
        history = rows[count:] if len(example.history) else rows  # any rows will do for a probe
        request = {"history": history, "candidates": rows[:count]} | example.side
        axes = {name: each for name, each in _REQUEST_AXES.items() if name in request}
        graphs = {
            "item": Traceable(ItemGraph(network, list(cards)), cards, {name: [0, 1] for name in cards}),
            "request": Traceable(RequestGraph(network), request, axes),
        }
        return graphs, {"knowledge": self._knowledge, "options": options.model_dump(exclude={"graph"})}

    def state(self) -> Weights:
        return super().state() | {self._seal: torch.zeros(1)}

    def load(self, state: Weights) -> None:
        if self._seal not in state:
            raise DamagedError("these weights were trained with another graph or variant; train afresh")
        super().load(state)

"""Reads a shown list as DEERS's moves: one for the whole list, or as in the paper one for each item."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from tidefeed.core.codec import Array
from tidefeed.core.records import Transition
from tidefeed.features.deers import Inputs, advanced, encode, with_rivals
from tidefeed.features.snapshot import Snapshot, shown

Rival = tuple[bytes, float] | None  # card and reward


@dataclass(slots=True)
class Move:
    """The items that were shown in one state."""

    now: Inputs  # its candidates are those items, then their competitors
    slots: Array
    rewards: Array
    rivalled: Array  # which items have a competitor
    signs: Array  # for each of those, 1 if it earned more than its competitor, else −1
    after: Inputs | None = None  # the next state, and the actions open in it
    terminal: bool = False  # with neither, what followed is not yet known


def _move(state: Snapshot, slots: list[int], rewards: list[float], rivals: list[Rival], length: int) -> Move:
    found = {index: rival for index, rival in enumerate(rivals) if rival}
    return Move(
        encode(with_rivals(state, {index: card for index, (card, _) in found.items()}), length),
        np.array(slots, np.int64),
        np.array(rewards, np.float32),
        np.array(list(found), np.int64),
        np.sign([rewards[index] - reward for index, (_, reward) in found.items()]).astype(np.float32),
    )


def whole_list(lesson: Transition, length: int) -> list[Move]:
    """A next list is known long before its absence is, so neither counts until the visit's fate is."""
    move = _move(shown(lesson.step), lesson.slots, lesson.rewards, lesson.competitors, length)
    move.terminal = bool(lesson.left)
    if lesson.next and lesson.left is False:
        move.after = encode(shown(lesson.next), length)
    return [move]


def item_by_item(lesson: Transition, length: int) -> list[Move]:
    """The next action ranges over the rest of the list, and after its last item over the next list."""
    state, moves, count = shown(lesson.step), [], len(lesson.items)
    for index, (card, reward) in enumerate(zip(state.cards(), lesson.rewards, strict=True)):
        own = slice(index, index + 1)
        move = _move(state.select([index]), lesson.slots[own], [reward], lesson.competitors[own], length)
        state = replace(state, past=advanced(state.past, card, reward))
        if index + 1 < count:
            move.after = encode(state.select(list(range(index + 1, count))), length)
        elif lesson.left:
            move.terminal = True
        else:  # a visit that is cut off is not over, and its own list stands in for the next
            move.after = encode(shown(lesson.next) if lesson.next else state, length)
        moves.append(move)
    return moves

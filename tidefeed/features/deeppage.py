"""DeepPage's state as arrays. Items are not in them: they point to rows of a table of the past's cards."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.core.times import DAY, HOUR
from tidefeed.features.counters import CLICKED, SHOWN, WINDOWS
from tidefeed.features.drn import pad_tokens
from tidefeed.features.sequences import Deck, pad
from tidefeed.features.snapshot import Snapshot
from tidefeed.features.tokens import VOCABULARY

State = dict[str, Array]

FEEDBACKS = 5  # an empty slot, a dislike, a skip, a click, a purchase
_REWARD_EDGES = np.array([-np.inf, -1e-9, 0, 2], np.float32)  # a reward above 2 counts as a purchase
LEANINGS = 3  # the clicks before the visit, the clicks in it, and its other tiles
_FRESHNESS = np.array([-1 / (6 * HOUR), -1 / (2 * DAY), -1 / (30 * DAY)], np.float32)
RECORD_WIDTH = 2 * len(WINDOWS) + len(_FRESHNESS) + 2
STATE_AXES = {"clicks": [0], "tiles": [0], "feedback": [0], "pages": [0], "tokens": [0], "leanings": [2]}


@dataclass(slots=True)
class Page:
    """A state, and the page that was shown in it."""

    state: State
    cards: Array  # [m] the state's table
    action: Array  # [slots] rows of the table
    filled: Array  # [slots] 1 where an item was shown
    records: Array  # [slots, RECORD_WIDTH]


def table_cards(snapshot: Snapshot) -> Array:
    """[m] the past's cards, then the candidates'."""
    return np.concatenate([snapshot.past.cards, snapshot.cards()])


def encode_state(snapshot: Snapshot, slots: int) -> State:
    """A batch of one, time first. A tile beyond the grid, as from another layout, is on no page."""
    past = snapshot.past
    clicks, rows = past.ends[0], np.arange(past.ends[3], len(past.cards))
    numbers, places = past.pages[:, :2].astype(np.intp).T
    rewards, count = past.pages[:, 2], numbers[-1] + 1 if len(rows) else 0
    tiles, feedback = grids = np.zeros((2, max(1, count), slots + 1), np.int64)
    grids[:, numbers, np.minimum(places, slots)] = rows, _REWARD_EDGES.searchsorted(rewards)

    leanings, liked = np.zeros((1, LEANINGS, len(past.cards) + len(snapshot.ages)), np.float32), rewards > 0
    likes, paged = np.count_nonzero(liked), slice(past.ends[3], len(past.cards))
    leanings[0, 0, :clicks] = 1 / (clicks + 1)
    leanings[0, 1, paged] = liked / (likes + 1)
    leanings[0, 2, paged] = ~liked / (len(rows) - likes + 1)
    return {
        "clicks": np.arange(max(1, clicks))[:, None],  # [t, b] rows of the table
        "click_counts": np.array([clicks]),  # [b]
        "tiles": tiles[:, :slots],  # [p, slots] rows of the table
        "feedback": feedback[:, :slots],  # [p, slots]
        "pages": np.arange(len(tiles))[:, None],  # [t, b] rows of `tiles`
        "page_counts": np.array([count]),  # [b]
        "tokens": pad_tokens([snapshot.tokens or bytes(2)]).T,  # [t, b]
        "leanings": leanings,  # [b, LEANINGS, m] weights on the table
    }


def encode_records(snapshot: Snapshot) -> Array:
    """[n, RECORD_WIDTH] how each candidate has done, how fresh it is, and whether this user has met it."""
    met, ids = np.zeros((2, VOCABULARY), np.bool_), snapshot.trail[:, 0]
    met[0].put(ids[: snapshot.clicks], True)
    met[1].put(ids[snapshot.clicks :], True)
    clicked, shown = snapshot.counts[:, CLICKED], snapshot.counts[:, SHOWN]
    columns = (
        np.log((clicked + 1) / (shown / 10 + 1)),
        np.log1p(shown) / 4,
        np.fmax(np.exp(np.maximum(snapshot.ages, 0)[:, None] * _FRESHNESS), 0),  # an unknown age is old
        met.take(snapshot.properties[:, 0], 1).T,
    )
    return np.concatenate(columns, axis=1)


def encode_page(snapshot: Snapshot, places: Sequence[int], slots: int) -> tuple[Page, Array]:
    """The candidates were shown in `places`. Also returns which of them is in each slot, or −1."""
    picks = np.full(slots, -1)
    for pick, slot in enumerate(places):
        picks[slot : slot + 1] = pick  # a slot beyond the grid is dropped
    action, filled = len(snapshot.past.cards) + picks.clip(0), (picks >= 0).astype(np.float32)
    state, records = encode_state(snapshot, slots), encode_records(snapshot)[picks]
    return Page(state, table_cards(snapshot), action, filled, records), picks


def collate_pages(pages: Sequence[Page]) -> dict[str, Array]:
    """Each distinct card is in it once. `rows` gives the card of each row of the table."""
    deck = Deck()
    rows = [np.array(deck.rows(page.cards)) for page in pages]
    return {
        "rows": np.concatenate(rows),
        "action": np.stack([own[page.action] for own, page in zip(rows, pages, strict=True)]),
        "filled": np.stack([page.filled for page in pages]),
        "records": np.stack([page.records for page in pages]),
        **_collate([page.state for page in pages]),
        **deck.arrays(),
    }


def _collate(states: Sequence[State]) -> State:
    """One batch, whose table is the states' own tables end to end."""
    ends = np.cumsum([state["leanings"].shape[2] for state in states])
    leanings = np.zeros((len(states), LEANINGS, ends[-1]), np.float32)
    clicks, tiles, pages, first_page = [], [], [], 0
    for row, (state, start) in enumerate(zip(states, [0, *ends], strict=False)):
        leanings[row, :, start : ends[row]] = state["leanings"][0]
        clicks.append(range(start, start + state["click_counts"][0]))
        pages.append(range(first_page, first_page + state["page_counts"][0]))
        tiles.append(state["tiles"] + start)
        first_page += len(state["tiles"])
    return {
        **dict(zip(("clicks", "click_counts"), pad(clicks), strict=True)),
        "tiles": np.concatenate(tiles),
        "feedback": np.concatenate([state["feedback"] for state in states]),
        **dict(zip(("pages", "page_counts"), pad(pages), strict=True)),
        "tokens": pad([state["tokens"][:, 0].tolist() for state in states])[0],
        "leanings": leanings,
    }

"""DEERS's competitor: the nearest item of the visit that has the same category and other feedback."""

from collections.abc import Sequence


def competitor(index: int, categories: Sequence[int], rewards: Sequence[float]) -> int | None:
    """Category 0 is unknown, and matches nothing. Of two as near, the earlier wins."""
    category, reward = categories[index], rewards[index]
    rivals = (
        i for i, other in enumerate(categories) if category and other == category and rewards[i] != reward
    )
    return min(rivals, key=lambda i: abs(i - index), default=None)

"""Intervals from resampling users, since one user's lists are not independent."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from tidefeed.core.codec import Array

RESAMPLES = 200
_CELLS = 5_000_000  # of one block of weights


class Figure(Struct):
    """A value with its 95% interval. NaN, which JSON has as null, where there is none."""

    value: float
    low: float = np.nan
    high: float = np.nan


def weights(users: int, seed: int) -> Iterator[Array]:
    """Blocks [b, users] of how often each user is drawn. The first row is the sample itself.

    One seed gives every model the same draws, so their differences are paired.
    """
    rng, block = np.random.default_rng(seed), max(1, _CELLS // users)
    yield np.ones((1, users))
    for done in range(0, RESAMPLES, block):
        count = min(block, RESAMPLES - done)
        drawn = rng.integers(users, size=(count, users)) + users * np.arange(count)[:, None]
        yield np.bincount(drawn.ravel(), minlength=count * users).reshape(count, users).astype(float)


def sums(columns: Array, owners: Array, users: int, seed: int) -> Array:
    """[1 + RESAMPLES, m] totals of the columns [m, n], whose entries belong to `owners` [n]."""
    by_user = np.stack([np.bincount(owners, column, users) for column in columns], axis=1)
    return np.concatenate([block @ by_user for block in weights(users, seed)])


def ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.full(np.shape(above), np.nan), where=below != 0)


def means(columns: Array, owners: Array, users: int, seed: int) -> Array:
    """As `sums`, but means that leave out NaN."""
    totals = sums(np.concatenate([np.nan_to_num(columns), ~np.isnan(columns)]), owners, users, seed)
    return ratio(*np.split(totals, 2, axis=1))


def figure(draws: Array) -> Figure:
    """`draws` is the sample's value, then each resample's."""
    finite = draws[1:][np.isfinite(draws[1:])]
    bounds = np.quantile(finite, [0.025, 0.975]).tolist() if len(finite) else []
    return Figure(float(draws[0]), *bounds)

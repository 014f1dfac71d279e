"""Which items a request may be given. Every path to a list goes through this."""

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.core.events import Request
from tidefeed.features.catalogue import Catalogue


def allowed(
    catalogue: Catalogue, rows: Array, request: Request, *, ads: bool = False, pins: bool = False
) -> Array:
    """[n] bool: not hidden, expired or excluded, an ad only as an ad, and unless pinned in `categories`."""
    keep = catalogue.expires.take(rows) > request.ts
    if catalogue.ad_rows and not ads:
        keep &= np.isnan(catalogue.ad_values.take(rows))
    barred = request.exclude + request.ads if request.ads and not ads else request.exclude
    if barred:
        keep &= ~np.isin(rows, catalogue.rows(barred), kind="sort")
    if request.categories and not pins:
        wanted = [catalogue.category_numbers.get(str(name), -1) for name in request.categories]
        keep &= np.isin(catalogue.categories.take(rows), wanted, kind="sort")
    return keep

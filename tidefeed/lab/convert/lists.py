"""How a list that another ranker showed becomes a request, an impression and clicks."""

from collections.abc import Iterable

from msgspec import Struct

from tidefeed.core.errors import InvalidEventError
from tidefeed.lab.convert.writer import Fields, Writer, check, present


class Reaction(Struct, array_like=True, gc=False):
    item: str
    ms: int
    kind: str = "click"
    dwell_ms: float | None = None


class LoggedList(Struct, array_like=True, gc=False):
    where: str
    request_id: str
    user: str | None
    ms: int
    items: list[str]  # in the order shown, each once
    reactions: list[Reaction] = []
    context: Fields = {}
    last_ms: int = 0  # when its last item was shown, if later
    candidates: list[str] | None = None  # the items, unless more is known
    positions: list[int] | None = None
    propensities: list[float | None] | None = None
    labelled: bool = True  # without labels there is no impression, which would read as all skips


def add_list(writer: Writer, logged: LoggedList, ranker: str, tie: str | None = None) -> None:
    ids = present({"request_id": logged.request_id, "user_id": logged.user})
    # By id: the logged order would hand the logging ranker's opinion to any model that breaks ties.
    candidates = logged.candidates or sorted(logged.items)
    request = {"type": "request", "ts": logged.ms, **ids, "k": len(candidates), "candidates": candidates}
    if logged.context:
        request["context"] = logged.context
    try:
        check(request)
    except InvalidEventError as error:
        return writer.report.refuse(logged.where, f"its list of {len(candidates):,} is left out: {error}")
    tie = tie or logged.request_id
    writer.use("item", candidates, logged.ms)
    if logged.user:
        writer.use("user", [logged.user], logged.ms)
    writer.add(request, tie)
    if not logged.labelled:
        return None
    shown_at = max(logged.ms, logged.last_ms) + 1
    impression = {"type": "impression", "ts": shown_at, **ids, "items": logged.items, "ranker": ranker}
    if logged.positions:
        impression["positions"] = logged.positions
    if logged.propensities and any(logged.propensities):
        impression["propensities"] = logged.propensities
    writer.add(impression, tie)
    for reaction in _distinct(logged.reactions):
        writer.add(_click(reaction, max(reaction.ms, shown_at), ids), tie)
    return None


def add_lone(writer: Writer, reaction: Reaction, user: str | None, where: str) -> None:
    if not user:
        return writer.report.refuse(where, "a reaction needs a list that showed its item, or a user")
    writer.report.note("{} reactions belong to no logged list, so they feed only their user's profile")
    writer.use("item", [reaction.item], reaction.ms)
    return writer.add(_click(reaction, reaction.ms, {"user_id": user}), f"{user} {reaction.item}")


def add_each_once(writer: Writer, copies: Iterable[LoggedList], ranker: str) -> None:
    """Of lists with one id the first counts. An exact repeat is harmless."""
    first, *others = copies
    add_list(writer, first, ranker)
    for other in others:
        if (other.user, other.ms, other.items) != (first.user, first.ms, first.items):
            writer.report.refuse(other.where, f"the id {other.request_id} is taken by {first.where}")


def _click(reaction: Reaction, ms: int, ids: Fields) -> Fields:
    click = {"type": "click", "ts": ms, **ids, "item_id": reaction.item, "kind": reaction.kind}
    if (dwell := reaction.dwell_ms) is not None:
        click["dwell_ms"] = round(dwell)
    return click


def _distinct(reactions: list[Reaction]) -> Iterable[Reaction]:
    """A repeat with a later time stays if it raises the dwell, which was not known until then."""
    kept: dict[tuple[str, str, int], Reaction] = {}
    longest: dict[tuple[str, str], float] = {}
    for each in reactions:
        dwell = -1 if each.dwell_ms is None else each.dwell_ms
        if dwell > longest.get((each.item, each.kind), -2):
            longest[each.item, each.kind] = dwell
            kept[each.item, each.kind, each.ms] = each
    return kept.values()

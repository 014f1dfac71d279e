from collections import Counter

from tidefeed.lab.trial import START
from tidefeed.lab.worlds.shop import Shop


def test_a_department_that_was_passed_over_in_a_visit_is_clicked_less_than_one_not_yet_shown():
    shop, departments, seen, shown, clicked, kinds = Shop(0, START), {}, {}, Counter(), Counter(), set()
    for step in range(25):
        for event in shop.step():
            if event["type"] == "item":
                departments[event["item_id"]] = event["category"]
            if event["type"] != "request":
                continue
            items = event["candidates"][:4]
            _, *clicks = shop.react(event | {"items": [{"item_id": item} for item in items]})
            kinds |= {click["kind"] for click in clicks}
            earlier = seen.pop((event["user_id"], step - 1), {})
            now = seen[event["user_id"], step] = dict(earlier)
            for item in items:
                hit, before = any(c["item_id"] == item for c in clicks), earlier.get(departments[item])
                shown[before] += 1
                clicked[before] += hit
                now[departments[item]] = now.get(departments[item], False) or hit
    rates = {key: clicked[key] / shown[key] for key in shown}
    assert rates[False] < 0.85 * rates[None] < 0.5 * rates[True]
    assert kinds == {"click", "purchase"}

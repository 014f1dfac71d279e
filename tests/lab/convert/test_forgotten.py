from tidefeed.core.events import User
from tidefeed.features.profile import Profile
from tidefeed.lab.convert.forgotten import Forgotten
from tidefeed.lab.convert.report import Report


def test_only_what_follows_a_withdrawn_wish_is_kept_and_profiles_recall_expired_ones():
    forgotten = Forgotten(Report())
    for user, ts, forget in [("back", 20, False), ("back", 10, True), ("tie", 5, True), ("tie", 5, False)]:
        forgotten.see_record(User(user, forget=forget, ts=ts))
    forgotten.see_record(User("never", forget=False, ts=50))
    forgotten.see_record(User("old", merge_from=["cookie"], ts=1))
    forgotten.see_profile("old", Profile(forgotten=True, forget_ts=2, erased_until=2))
    forgotten.see_profile("old and back", Profile(forget_ts=20, erased_until=19.9995))
    forgotten.settle()
    users = ("back", "tie", "never", "old", "cookie", "old and back", "stranger", None)
    assert [user for user in users if forgotten.covers(user, 15)] == [
        "back",
        "tie",
        "old",
        "cookie",
        "old and back",
    ]
    assert [user for user in users if forgotten.covers(user, 20)] == ["tie", "old", "cookie"]

"""What `user` records do: describe a user, erase one, or fold other ids into one."""

from tidefeed.core.codec import Decoder, encode
from tidefeed.core.events import MAX_MERGED, User
from tidefeed.core.records import Bequest, Entry, Erasure, Inheritance
from tidefeed.core.settings import ActivenessSettings
from tidefeed.features.profile import TRAIL_LENGTH, Profile
from tidefeed.features.state import Blob, State, join_key, user_prefix
from tidefeed.features.tokens import feature_tokens

_JUST_BEFORE = 0.0005  # times are whole milliseconds
decode_user = Decoder[User](User)
decode_profile = Decoder[Profile](Profile)


class Identities:
    """Each method returns the profile to keep."""

    def __init__(self, state: State, rule: ActivenessSettings) -> None:
        self._state, self._rule = state, rule
        self.relayed: list[Entry] = []  # for other users, whose partitions may be elsewhere

    def on_user(self, user: str, profile: Profile, record: User, at: float, lessons: list[bytes]) -> Profile:
        latest = (record.ts, bool(record.forget)) > (profile.forget_ts, profile.forgotten)
        if record.forget is not None and latest:
            if profile.forgotten:  # nothing from the time in between may come back either
                profile.erased_until = record.ts - _JUST_BEFORE
            profile.forgotten, profile.forget_ts = record.forget, record.ts
        if record.forget and record.ts > profile.erased_until:
            for key in self._state.keys(user_prefix(user)):
                self._state.put(key, None)
            lessons.append(encode(Erasure(user)))
            self.relayed += [Entry(at, old, User(old, forget=True, ts=record.ts)) for old in profile.aliases]
            until = profile.forget_ts - (0 if profile.forgotten else _JUST_BEFORE)
            return Profile(forgotten=profile.forgotten, forget_ts=profile.forget_ts, erased_until=until)
        if not profile.forgotten and record.ts > profile.erased_until:
            others = [old for old in record.merge_from if old != user]
            self.relayed += [Entry(at, old, Bequest(record.ts, user)) for old in others]
            profile.aliases = list(dict.fromkeys([*profile.aliases, *others]))[-4 * MAX_MERGED :]
            if record.features or record.history or not record.merge_from:
                self._describe(user, profile, record, at)
        return profile

    def _describe(self, user: str, profile: Profile, record: User, at: float) -> None:
        record.history = record.history[-TRAIL_LENGTH:]
        key, packed = join_key(user, "", "user"), encode(record)
        held: Blob | None = self._state.get(key)
        if held is None or (record.ts, packed) > (decode_user(held.data).ts, held.data):
            self._state.put(key, Blob(packed))
            profile.described_at = at
            profile.traits, profile.history = feature_tokens("user", record.features), record.history

    def on_bequest(self, user: str, profile: Profile, bequest: Bequest, at: float) -> Profile:
        """The profile moves, so that merging the same id again brings only what is new."""
        if bequest.ts <= profile.merged_at:
            return profile
        self.relayed.append(Entry(at, bequest.heir, Inheritance(bequest.ts, user, encode(profile))))
        self._state.put(join_key(user, "", "user"), None)
        kept = {"forget_ts": profile.forget_ts, "erased_until": profile.erased_until}
        return Profile(merged_at=bequest.ts, **kept)  # type: ignore[arg-type]

    def on_inheritance(self, profile: Profile, inheritance: Inheritance, at: float) -> Profile:
        old = decode_profile(inheritance.profile)
        for trail in ("clicks", "shown", "ads", "offers"):
            getattr(profile, trail).absorb(getattr(old, trail))
        profile.visits.absorb(old.visits, self._rule)
        profile.history = (old.history + profile.history)[-TRAIL_LENGTH:]
        profile.traits = profile.traits or old.traits
        profile.pages = sorted(profile.pages + old.pages)
        profile.aliases = list(dict.fromkeys(old.aliases + profile.aliases))[-4 * MAX_MERGED :]
        profile.as_of = max(profile.as_of, old.as_of, at)
        return profile

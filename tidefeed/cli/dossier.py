"""`tidefeed user`: all that the streams role and the trainer hold on one person."""

import time
from typing import Any

import msgspec

from tidefeed.core.admin import Admin
from tidefeed.core.kafka import Follower
from tidefeed.core.settings import Settings
from tidefeed.core.topics import home_partition
from tidefeed.features.identities import decode_user
from tidefeed.features.join import Join
from tidefeed.features.profile import Profile
from tidefeed.features.state import decode_value, join_key, profile_key, user_prefix
from tidefeed.web.lookup import describe


def dossier(settings: Settings, user: str) -> dict[str, Any]:
    state = _read_state(settings, user)
    profile: Profile | None = state.get(profile_key(user))
    record = state.get(join_key(user, "", "user"))
    seen, rule = join_key(user, "", "seen"), settings.learning.activeness
    return {
        "user_id": user,
        "forgotten": bool(profile and profile.forgotten),
        "record": record and msgspec.to_builtins(decode_user(record.data)),
        "profile": describe(profile, time.time(), rule) if profile and not profile.forgotten else None,
        "requests": [_describe_join(value) for value in state.values() if isinstance(value, Join)],
        "other_events": [key.removeprefix(seen) for key in state if key.startswith(seen)],
        "replay": _read_replay(settings, user),
    }


def _read_state(settings: Settings, user: str) -> dict[str, Any]:
    kafka = settings.kafka
    Admin(kafka).require_topics()
    home, own, prefix = (
        [home_partition(user, kafka.partitions)],
        profile_key(user).encode(),
        user_prefix(user).encode(),
    )
    reader = Follower(kafka).follow("profiles", home).follow("joins", home)
    found = {
        r.key: r.value
        for records in reader.to_end()
        for r in records
        if r.key == own or r.key.startswith(prefix)
    }
    reader.close()
    return {key.decode(): decode_value(value) for key, value in sorted(found.items()) if value}


def _read_replay(settings: Settings, user: str) -> Any:
    from tidefeed.export.checkpoints import has_checkpoint, load_checkpoint
    from tidefeed.serving.store import ModelStore

    store = ModelStore(settings.store_url)
    if not has_checkpoint(store):
        return f"unknown: {settings.store_url} has no checkpoint; give the deployment's --data or --config"
    lists = {
        (name, each.request_id): {
            "surface": name,
            "request_id": each.request_id,
            "items": each.items,
            "kinds": each.kinds,
        }
        for name, surface in load_checkpoint(store).surfaces.items()
        for ring in surface.training.rings
        for each in ring.transitions
        if each.user == user
    }
    return list(lists.values())


def _describe_join(join: Join) -> dict[str, Any]:
    return {
        "request_id": join.request_id,
        "surface": join.surface,
        "context": join.context,
        "served": join.served.items if join.served else [],
        "shown": list(join.shown),
        "clicks": [{"item_id": item, "kind": kind} for item, kind in join.clicks],
    }

"""Each protection on its own, at the moment that it is for."""

import json
import uuid
from types import SimpleNamespace

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.live import eventually, read_profiles, read_topic
from tidefeed.consumers.curator import Curator
from tidefeed.consumers.inputs import Inputs
from tidefeed.consumers.lease import Lease
from tidefeed.core.admin import Admin
from tidefeed.core.codec import encode
from tidefeed.core.errors import TidefeedError
from tidefeed.core.events import Item, Return
from tidefeed.core.kafka import Sender
from tidefeed.core.records import Entry, Pack, decode_pack
from tidefeed.core.settings import Settings
from tidefeed.features.catalogue import Catalogue, decode_item
from tidefeed.streams.shard import Shard


@pytest.fixture
def worker(bootstrap):
    settings = Settings(kafka={"bootstrap": bootstrap, "prefix": f"{uuid.uuid4().hex[:8]}.", "partitions": 1})
    admin = Admin(settings.kafka)
    admin.ensure_topics()
    return SimpleNamespace(
        role="intake", settings=settings, admin=admin, sender=Sender(settings.kafka), beat=lambda: None
    )


def shard(worker):
    return Shard(worker, 0, lambda: Catalogue(worker.settings))


def visit(user):
    return encode(Pack([Entry(5.0, user, Return(user, ts=5.0))]))


def expire(worker, topic, before):
    kafka = worker.settings.kafka
    client = AdminClient({"bootstrap.servers": kafka.bootstrap})
    (deleted,) = client.delete_records([TopicPartition(kafka.prefix + topic, 0, before)]).values()
    deleted.result()


def test_a_streams_worker_that_wakes_from_a_freeze_cannot_write(worker):
    worker.sender.send("timeline", visit("saved"))
    worker.sender.flush()
    frozen = shard(worker)
    frozen.apply(0, visit("saved"))
    frozen.stage()
    frozen.commit()
    frozen.apply(1, visit("half written"))
    frozen.stage()
    frozen._sender.flush()

    heir = shard(worker)
    assert (heir.timeline.progress.offset, heir.timeline.progress.totals.returns) == (1, 1)
    with pytest.raises(TidefeedError, match="was not checkpointed"):
        frozen.commit()
    heir.apply(0, visit("applied before, so skipped"))
    heir.apply(1, visit("next"))
    heir.stage()
    heir.commit()
    eventually(lambda: read_profiles(worker.settings.kafka).keys() == {"saved", "next"})


def test_a_jump_in_the_timeline_is_an_error_unless_it_expired_and_is_then_reported(worker):
    for n in range(5):
        worker.sender.send("timeline", visit(f"u{n}"))
    worker.sender.flush()
    opened = shard(worker)
    with pytest.raises(TidefeedError, match="jumped from offset 0 to 3"):
        opened.apply(3, visit("u3"))
    expire(worker, "timeline", 3)
    opened.apply(3, visit("u3"))
    assert opened.timeline.progress.totals.lost == 3


def test_input_that_expired_unread_is_reported(worker):
    for _ in range(5):
        worker.sender.send("returns", b"{}")
    worker.sender.flush()
    expire(worker, "returns", 3)
    inputs = Inputs(worker, ("returns",))
    assert eventually(lambda: inputs.read(10))[0].offset == 3
    inputs.close()
    (letter,) = read_topic(worker.settings.kafka, "dead-letters")
    assert "from offset 3, not 0: the records there expired unread" in json.loads(letter.value)["reason"]


def test_an_offset_is_committed_only_after_what_it_gave_rise_to_is_delivered(worker):
    worker.sender.send("returns", b"{}")
    worker.sender.flush()
    worker.sender = Sender(worker.settings.kafka, {"linger.ms": 120_000})  # delivers only when flushed
    inputs = Inputs(worker, ("returns",))
    eventually(lambda: inputs.read(10))
    inputs.emit(Entry(5.0, "u", Return("u", ts=5.0)), "u")
    eventually(lambda: worker.admin.committed("intake").get(("returns", 0)) == 1, meanwhile=inputs.tend)
    packs = [decode_pack(record.value) for record in read_topic(worker.settings.kafka, "timeline")]
    assert [entry.user for pack in packs for entry in pack.entries] == ["u"]
    inputs.close()


def test_when_a_stale_intake_writes_a_loser_the_winner_is_written_again(worker):
    def last():
        worker.sender.flush()
        return decode_item(read_topic(worker.settings.kafka, "catalogue")[-1].value)

    fresh, stale = Curator(worker), Curator(worker)
    fresh.offer(Item("a", hidden=True, ts=9.0), 9.0)
    stale.offer(Item("a", "edited", ts=5.0), 9.0)
    assert not last().hidden
    eventually(lambda: last().hidden, meanwhile=fresh.tend)
    fresh.close()
    stale.close()


def test_a_second_trainer_stands_by_until_the_first_has_gone(worker):
    first = Lease(worker)
    eventually(lambda: first.held, meanwhile=lambda: first.poll(0))
    second = Lease(worker)
    eventually(lambda: second.held is False, meanwhile=lambda: (first.require(), second.poll(0)))
    first.close()
    eventually(lambda: second.held, meanwhile=lambda: second.poll(0))
    second.close()


def test_an_existing_topic_with_the_wrong_partitions_or_policy_is_named(bootstrap):
    client = AdminClient({"bootstrap.servers": bootstrap})
    for created in client.create_topics([NewTopic("wrong.profiles", 3, 1)]).values():
        created.result()
    with pytest.raises(TidefeedError) as raised:
        Admin(
            Settings(kafka={"bootstrap": bootstrap, "prefix": "wrong.", "partitions": 1}).kafka
        ).ensure_topics()
    assert "wrong.profiles has 3 partitions and needs 1" in str(raised.value)
    assert "wrong.profiles has cleanup.policy=delete and needs compact" in str(raised.value)

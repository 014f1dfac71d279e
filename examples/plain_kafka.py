"""Get recommendations and teach the model with nothing but confluent-kafka: default settings, and no keys.

    TIDEFEED_LEARNING__CLICK_WINDOW_S=2 tidefeed up     # the default window would make you wait five minutes
    python examples/plain_kafka.py localhost:9092

Readers on phones click only football, and readers at desks only chess. Counting clicks cannot tell the two
apart, so the right item comes first for both only once the model has learned it.
"""

import json
import random
import sys
import time
import uuid

from confluent_kafka import Consumer, Producer

ITEMS = ["football", "chess", "weather", "recipes", "films", "markets"]
TASTE = {"phone": "football", "desk": "chess"}
READERS_PER_ROUND = 50
GIVE_UP_S = 480

bootstrap = sys.argv[1] if len(sys.argv) > 1 else "localhost:9092"
producer = Producer({"bootstrap.servers": bootstrap})
consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": f"example-{uuid.uuid4()}"})
consumer.subscribe(["tidefeed.recommendations"])


def publish(topic, **event):
    producer.produce(f"tidefeed.{topic}", json.dumps(event))


def ask(devices, timeout=10):
    """Send one request for each device, and yield the answers as they come."""
    waiting = {uuid.uuid4().hex: device for device in devices}
    for request_id, device in waiting.items():
        user_id = f"reader-{random.randrange(100_000)}"
        candidates = random.sample(ITEMS, len(ITEMS))
        context = {"device": device}
        publish(
            "requests", request_id=request_id, user_id=user_id, k=4, candidates=candidates, context=context
        )
    producer.flush()
    deadline = time.monotonic() + timeout
    while waiting and time.monotonic() < deadline:
        message = consumer.poll(0.1)
        if message and not message.error():
            answer = json.loads(message.value())
            if answer["request_id"] in waiting:
                yield waiting.pop(answer["request_id"]), answer


def play_round():
    """Returns the share of readers whose favourite came first."""
    first = version = 0
    for device, answer in ask(random.choices(list(TASTE), k=READERS_PER_ROUND)):
        ids = {"request_id": answer["request_id"], "user_id": answer["user_id"]}
        shown = [item["item_id"] for item in answer["items"]]
        publish("impressions", **ids, items=shown)
        if TASTE[device] in shown:
            publish("clicks", **ids, item_id=TASTE[device])
        first, version = first + (shown[0] == TASTE[device]), answer["version"]
    producer.flush()
    print(
        f"version {version}: the reader's favourite came first for {first} of {READERS_PER_ROUND}", flush=True
    )
    return first / READERS_PER_ROUND


give_up = time.monotonic() + GIVE_UP_S
# A new consumer starts at the end of the topic, and takes a moment to get there.
while not list(ask(["phone"], timeout=1)) and time.monotonic() < give_up:
    pass
good_rounds = 0  # in a row, since a version that has barely begun to learn can be right by luck
while good_rounds < 3 and time.monotonic() < give_up:
    good_rounds = good_rounds + 1 if play_round() >= 0.9 else 0
    time.sleep(1)
consumer.close()
sys.exit(0 if good_rounds == 3 else "the model has not learned it; see `tidefeed status`")

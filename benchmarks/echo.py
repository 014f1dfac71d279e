"""The floor under any Kafka service: each request is sent straight back."""

import sys

from confluent_kafka import Consumer, Producer

quick = {"bootstrap.servers": sys.argv[1], "socket.nagle.disable": True}
consumer = Consumer(quick | {"group.id": "echo", "auto.offset.reset": "earliest", "fetch.wait.max.ms": 100})
producer = Producer(quick | {"linger.ms": 0, "enable.idempotence": True})
consumer.subscribe(["echo.requests"])
while True:
    if (first := consumer.poll(0.1)) is not None:
        for message in [first, *consumer.consume(63, 0)]:
            producer.produce("echo.recommendations", message.value())
        producer.poll(0)

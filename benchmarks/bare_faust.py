"""A Faust agent that only decodes. It prints its CPU microseconds for each event, and ends."""

import asyncio
import os
import sys
import time

import msgspec
import uvloop

from tidefeed.core.settings import KafkaSettings
from tidefeed.streams.app import new_app

WARM_UP = 10_000


async def main(bootstrap, name, count):
    app = new_app(KafkaSettings(bootstrap=bootstrap, prefix=f"{name}."), "bare")

    @app.agent(app.topic(f"{name}.timeline", value_serializer="raw"))
    async def decode(stream):
        seen = 0
        async for raw in stream:
            msgspec.json.decode(raw)
            seen += 1
            if seen == WARM_UP:
                began = time.process_time()
            elif seen == count:
                print((time.process_time() - began) / (count - WARM_UP) * 1e6, flush=True)
                os._exit(0)

    app.finalize()
    await app.start()
    await asyncio.sleep(300)


uvloop.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))

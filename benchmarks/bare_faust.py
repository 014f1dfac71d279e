"""A Faust agent that only decodes. It writes its CPU microseconds for each event to a file, and ends."""

import asyncio
import os
import sys
import time
from pathlib import Path

import msgspec
import uvloop

from tidefeed.core.settings import KafkaSettings
from tidefeed.streams.app import new_app

WARM_UP = 5000


async def main(bootstrap, count, result):
    app = new_app(KafkaSettings(bootstrap=bootstrap, prefix="bare."), result.name)

    @app.agent(app.topic("bare.timeline", value_serializer="raw"))
    async def decode(stream):
        seen = 0
        async for raw in stream:
            msgspec.json.decode(raw)
            seen += 1
            if seen == WARM_UP:
                began = time.process_time()
            elif seen == count:
                result.write_text(str((time.process_time() - began) / (count - WARM_UP) * 1e6))
                os._exit(0)

    app.finalize()
    await app.start()
    await asyncio.sleep(300)


uvloop.run(main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])))

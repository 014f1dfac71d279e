"""The Faust app. All that depends on how Faust 0.15.3 behaves is in this file."""

import asyncio
import ssl
import tempfile
from typing import Any

import faust

from tidefeed.core.kafka import SESSION_TIMEOUT_S
from tidefeed.core.settings import KafkaSettings


def credentials(kafka: KafkaSettings) -> Any:
    context = None
    if kafka.tls:
        context = ssl.create_default_context(cafile=kafka.ca_file)
        if kafka.cert_file:
            context.load_cert_chain(kafka.cert_file, kafka.key_file)
    if kafka.sasl and kafka.password:
        # The context must go inside the SASL credentials. Given beside them, it is ignored.
        return faust.SASLCredentials(
            username=kafka.username,
            password=kafka.password.get_secret_value(),
            mechanism=kafka.sasl,
            ssl_context=context,
        )
    return context and faust.SSLCredentials(context)


def new_app(kafka: KafkaSettings, group: str) -> faust.App:
    """Call it inside the running loop."""
    return faust.App(
        kafka.prefix + group,
        broker=[f"kafka://{host.strip()}" for host in kafka.bootstrap.split(",")],
        broker_credentials=credentials(kafka),
        broker_session_timeout=SESSION_TIMEOUT_S,
        broker_heartbeat_interval=0.5,
        broker_commit_interval=1.0,
        consumer_max_fetch_size=1 << 20,  # a larger record still comes, alone
        datadir=tempfile.gettempdir(),  # it keeps nothing there, but makes the folder
        stream_buffer_maxsize=256,
        stream_wait_empty=False,
        stream_recovery_delay=0,
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,  # it would listen on every address
        loop=asyncio.get_running_loop(),
    )

import uuid
from contextlib import ExitStack, closing

import pytest

from tests.support.live import App
from tidefeed.cli.broker import free_port, prepare_broker
from tidefeed.cli.deployment import Deployment
from tidefeed.cli.supervisor import Supervisor
from tidefeed.core.admin import Admin
from tidefeed.core.settings import KafkaSettings, Settings


@pytest.fixture(scope="session")
def bootstrap(tmp_path_factory):
    """One real broker. Tests keep apart by topic prefix."""
    folder, port = tmp_path_factory.mktemp("broker"), free_port()
    with closing(Supervisor(folder)) as supervisor:
        supervisor.start("broker", prepare_broker(folder, port))
        Admin(KafkaSettings(bootstrap=f"127.0.0.1:{port}")).cluster(120)
        yield f"127.0.0.1:{port}"


@pytest.fixture(scope="module")
def deploy(bootstrap, tmp_path_factory):
    """Starts every role, and returns the deployment with an application on it."""

    def start(stack, kafka=None, **settings):
        kafka = {"bootstrap": bootstrap, "prefix": f"{uuid.uuid4().hex[:8]}.", "partitions": 2} | (
            kafka or {}
        )
        settings = Settings(data=tmp_path_factory.mktemp("data"), kafka=kafka, **settings)
        deployment = stack.enter_context(Deployment(settings, None))
        return deployment, stack.enter_context(closing(App(settings.kafka, deployment.supervisor.tend)))

    return start


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack

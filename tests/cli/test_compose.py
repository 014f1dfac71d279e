import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import typer
import yaml

from tidefeed.cli.broker import KAFKA_VERSION
from tidefeed.cli.main import app
from tidefeed.core.settings import load_settings
from tidefeed.core.status import ROLES

COMPOSE = Path(__file__).parents[2] / "docker-compose.yml"
SERVICES = yaml.safe_load(COMPOSE.read_text())["services"]


@pytest.mark.parametrize("role", [*ROLES, "web"])
def test_each_role_has_a_command_and_settings_that_the_cli_accepts(role, monkeypatch):
    name, *arguments = shlex.split(SERVICES[role]["command"])
    context = typer.main.get_command(app).commands[name].make_context(name, arguments)
    assert (name, context.params["role"]) == ("worker", role)
    for variable, value in SERVICES[role]["environment"].items():
        monkeypatch.setenv(variable, value)
    settings = load_settings()
    assert f"://{settings.kafka.bootstrap}" in SERVICES["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert settings.store_url.startswith(SERVICES[role]["volumes"][0].split(":")[1])


def test_kafka_is_the_tested_version_and_is_published_on_loopback_only():
    assert SERVICES["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"
    assert [port for service in SERVICES.values() for port in service.get("ports", [])] == [
        "127.0.0.1:9092:9092",
        "127.0.0.1:8080:8080",
    ]


def test_the_web_service_has_no_default_token():
    assert SERVICES["web"]["environment"]["TIDEFEED_WEB__TOKEN"].startswith("${TIDEFEED_WEB__TOKEN:?")


def test_compose_accepts_the_file(monkeypatch):
    monkeypatch.setenv("TIDEFEED_WEB__TOKEN", "made-up")
    for command in (["docker", "compose"], ["docker-compose"]):
        if (
            shutil.which(command[0])
            and not subprocess.run([*command, "version"], capture_output=True).returncode
        ):
            assert subprocess.run([*command, "--file", COMPOSE, "config", "--quiet"]).returncode == 0
            return
    pytest.skip("Docker Compose is not installed")

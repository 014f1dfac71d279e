import socket
import sys
from contextlib import closing

import jgo
import pytest

from tests.support.live import eventually, tidefeed
from tidefeed.cli.broker import fetch_classpath, find_java, prepare_broker
from tidefeed.cli.supervisor import Supervisor
from tidefeed.core.errors import TidefeedError


def test_without_java_the_error_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    with pytest.raises(TidefeedError, match=r"install Java 17 or newer.*--bootstrap"):
        find_java()
    (tmp_path / "java").write_text("#!/bin/sh\necho 'openjdk version \"11.0.2\"' >&2")
    (tmp_path / "java").chmod(0o755)
    with pytest.raises(TidefeedError, match=r"11\.0\.2.*install Java 17"):
        find_java()


def test_without_the_download_the_error_says_what_to_do(monkeypatch):
    def offline(_):
        raise ConnectionError

    monkeypatch.setattr(jgo, "build", offline)
    with pytest.raises(TidefeedError, match=r"cannot download Apache Kafka.*check the network"):
        fetch_classpath()


def test_a_port_in_use_is_named(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(TidefeedError, match="choose another --port"),
    ):
        prepare_broker(tmp_path, taken.getsockname()[1])


def test_a_child_that_keeps_failing_is_restarted_ever_more_slowly(tmp_path, caplog):
    with closing(Supervisor(tmp_path)) as supervisor:
        child = supervisor.start("frail", [sys.executable, "-c", "raise SystemExit('it broke')"])
        eventually(lambda: child.failures == 3, meanwhile=supervisor.tend)
    assert [record.args[2] for record in caplog.records] == [0.25, 0.5, 1]
    assert child.last_words().count("it broke") == 3


def test_a_bad_setting_ends_a_command_with_one_line(tmp_path):
    (tmp_path / "bad.toml").write_text("[learning]\nclick_window = 5")
    done = tidefeed("up", "--config", tmp_path / "bad.toml", "--data", tmp_path, check=False)
    assert (done.returncode, done.stderr) == (
        1,
        "tidefeed: bad settings: learning.click_window: no such setting\n",
    )

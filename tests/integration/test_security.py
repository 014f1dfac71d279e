"""TLS and SASL from one settings block. The streams role uses both client libraries, so it is the one run."""

import os
from contextlib import closing

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from tests.support.live import TIDEFEED, eventually, read_profiles, tidefeed
from tidefeed.cli.broker import free_port, prepare_broker
from tidefeed.cli.supervisor import Supervisor
from tidefeed.core.admin import Admin
from tidefeed.core.codec import encode
from tidefeed.core.events import Return
from tidefeed.core.kafka import Sender
from tidefeed.core.records import Entry, Pack
from tidefeed.core.settings import KafkaSettings, Settings

PASSWORD = "correct-horse-battery"
LOGIN = "org.apache.kafka.common.security.{}LoginModule required {};"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """The settings for each way in."""
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    both, trusted = folder / "both.pem", folder / "ca.pem"
    both.write_bytes(key + certificate.cert_chain_pems[0].bytes())
    authority.cert_pem.write_to_path(trusted)
    plain, controller, sasl, mutual = (free_port() for _ in range(4))
    ports = {"CLIENT": plain, "CONTROLLER": controller, "LOGIN": sasl, "MUTUAL": mutual}
    overrides = {
        "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items()),
        "listener.security.protocol.map": "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT,LOGIN:SASL_SSL,MUTUAL:SSL",
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(both),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(trusted),
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.login.plain.sasl.jaas.config": LOGIN.format("plain.Plain", f'user_feed="{PASSWORD}"'),
        "listener.name.login.scram-sha-512.sasl.jaas.config": LOGIN.format("scram.Scram", ""),
    }
    scram = ("--add-scram", f"SCRAM-SHA-512=[name=feed,password={PASSWORD}]")
    with closing(Supervisor(folder)) as supervisor:
        supervisor.start("broker", prepare_broker(folder, plain, overrides, scram))
        Admin(KafkaSettings(bootstrap=f"127.0.0.1:{plain}")).cluster(120)
        tls = {"tls": True, "ca_file": trusted, "partitions": 1}
        login = tls | {"bootstrap": f"127.0.0.1:{sasl}", "username": "feed", "password": PASSWORD}
        yield {
            "PLAIN": login | {"sasl": "PLAIN"},
            "SCRAM": login | {"sasl": "SCRAM-SHA-512"},
            "certificate": tls | {"bootstrap": f"127.0.0.1:{mutual}", "cert_file": both, "key_file": both},
        }


@pytest.mark.parametrize("way", ["PLAIN", "SCRAM", "certificate"])
def test_both_libraries_connect_and_no_secret_reaches_the_log(secured, way, tmp_path):
    settings = Settings(data=tmp_path, kafka=secured[way] | {"prefix": f"{way}."})
    Admin(settings.kafka).ensure_topics()
    sender = Sender(settings.kafka)
    sender.send("timeline", encode(Pack([Entry(5.0, "ann", Return("ann", ts=5.0))])))
    sender.flush()
    with closing(Supervisor(tmp_path)) as supervisor:
        child = supervisor.start(
            "streams", [*TIDEFEED, "worker", "streams"], os.environ | settings.as_environment()
        )
        eventually(lambda: "ann" in read_profiles(settings.kafka) or child.process.poll() is not None)
        assert child.process.poll() is None, child.last_words()
    assert PASSWORD not in child.log_path.read_text()


@pytest.mark.parametrize(
    ("wrong", "words"),
    [({"password": "wrong-horse"}, "Authentication failed"), ({"ca_file": None}, "certificate")],
)
def test_a_wrong_password_or_an_unknown_authority_is_refused_with_the_cause(secured, wrong, words):
    environment = os.environ | Settings(kafka=secured["SCRAM"] | wrong).as_environment()
    done = tidefeed("status", check=False, env=environment)
    assert (done.returncode, words in done.stderr.splitlines()[-1]) == (1, True), done.stderr
    assert "horse" not in done.stdout + done.stderr

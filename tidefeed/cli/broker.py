"""Real Apache Kafka as a child process: one combined KRaft broker and controller on loopback."""

import base64
import os
import re
import shutil
import socket
import subprocess
import uuid
from collections.abc import Mapping
from pathlib import Path

from tidefeed.core.errors import TidefeedError

KAFKA_VERSION = "4.1.2"
_ARTIFACTS = f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}+org.slf4j:slf4j-simple:1.7.36"
_JAVA = 17
_JVM = (
    "-Xms256m",
    "-Xmx768m",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=10",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
)
_PROPERTIES = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "CLIENT",
    "listener.security.protocol.map": "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.coordinator.append.linger.ms": "0",
    "broker.session.timeout.ms": "6000",  # a killed broker can register again after this
    "broker.heartbeat.interval.ms": "1000",
    "log.cleaner.dedupe.buffer.size": str(64 << 20),
    "log.index.size.max.bytes": str(2 << 20),
    "num.network.threads": "2",
    "num.io.threads": "4",
}
_OTHER_WAY = "or pass --bootstrap to use a Kafka cluster that you already have"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which("java", path=Path(home) / "bin")) or shutil.which("java")
    advice = f"install Java {_JAVA} or newer (as with `apt install default-jre-headless`), {_OTHER_WAY}"
    if not java:
        raise TidefeedError(
            f"the local broker needs Java, and there is none on PATH or in JAVA_HOME; {advice}"
        )
    said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "(\d+)', said)
    if not version or int(version[1]) < _JAVA:
        raise TidefeedError(f"{java} will not run Kafka ({said.strip().splitlines()[:1]}); {advice}")
    return java


def fetch_classpath() -> str:
    """Downloads about 70 MB the first time. jgo caches it for every later run."""
    import jgo

    try:
        return os.pathsep.join(map(str, jgo.build(_ARTIFACTS).all_jars))
    except Exception as error:  # jgo raises whatever its HTTP library does
        raise TidefeedError(
            f"cannot download Apache Kafka {KAFKA_VERSION} from Maven Central ({type(error).__name__}); "
            f"check the network or set HTTPS_PROXY, {_OTHER_WAY}"
        ) from error


def new_cluster_id() -> str:
    return "t" + base64.urlsafe_b64encode(uuid.uuid4().bytes).decode()[1:22]  # a leading dash reads as a flag


def prepare_broker(
    folder: Path, port: int, overrides: Mapping[str, str] = {}, format_flags: tuple[str, ...] = ()
) -> list[str]:
    """Write the broker's settings, format its storage if it is new, and return the command that runs it."""
    java = [find_java(), *_JVM, "-cp", fetch_classpath()]
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            raise TidefeedError(
                f"cannot listen on port {port} ({error.strerror}); choose another --port, {_OTHER_WAY}"
            ) from None
    controller, folder = free_port(), folder.absolute()
    properties = _PROPERTIES | {
        "node.id": "1",
        "listeners": f"CLIENT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "log.dir": str(folder / "data"),
    }
    folder.mkdir(parents=True, exist_ok=True)
    config = folder / "server.properties"
    config.write_text(
        "".join(f"{key}={_escape(value)}\n" for key, value in (properties | dict(overrides)).items())
    )
    if not (folder / "data" / "meta.properties").exists():
        flags = (
            format_flags
            if "--cluster-id" in format_flags
            else ("--cluster-id", new_cluster_id(), *format_flags)
        )
        command = [
            *java,
            "-XX:TieredStopAtLevel=1",
            "kafka.tools.StorageTool",
            "format",
            "--config",
            str(config),
            *flags,
        ]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise TidefeedError(f"cannot format Kafka's storage in {folder}:\n{done.stdout}{done.stderr}")
    return [*java, "kafka.Kafka", str(config)]


def _escape(value: str) -> str:
    """Java reads properties as Latin-1, with UTF-16 escapes."""
    units = memoryview(value.encode("utf-16")).cast("H")[1:]
    return "".join(chr(unit) if 32 < unit < 127 and unit != ord("\\") else f"\\u{unit:04x}" for unit in units)

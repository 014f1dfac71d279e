"""Start-up, and each command on a made-up log and on one ten times as long, beside reading the same file."""

import gzip
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.traffic import appeal
from tidefeed.cli.broker import free_port

TIDEFEED = [sys.executable, "-m", "tidefeed"]
LISTS, SHOWN = 2000, 5
FEWER = 5  # times, for the models whose steps cost several times DRN's
_READ = "import sys, msgspec; [msgspec.json.decode(line) for line in open(sys.argv[1], 'rb')]"


def seconds(*command):
    began = time.monotonic()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.monotonic() - began


def until_ready(data):
    began = time.monotonic()
    command = [*TIDEFEED, "up", "--data", data, "--port", str(free_port())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as up:
        line, took = up.stdout.readline(), time.monotonic() - began
        up.terminate()
    assert line.startswith("ready")
    return took


def write_table(path, lists):
    rng = random.Random(lists)
    with gzip.open(path, "wt") as file:
        file.write("user_id,item_id,timestamp,clicked,category,title\n")
        for n in range(lists):
            user = rng.randrange(lists // 5)
            for item in rng.sample(range(lists // 4), SHOWN):
                clicked = int(rng.random() < appeal(str(item)))
                file.write(
                    f"u{user},i{item},{1_700_000_000 + 10 * n},{clicked},c{item % 10},story of w{item % 97}\n"
                )


def time_commands(folder, lists):
    events, fewer, times = folder / f"{lists}.jsonl", folder / f"{lists}-fewer.jsonl", {}
    for path, count in ((fewer, lists // FEWER), (events, lists)):
        write_table(table := folder / "log.csv.gz", count)
        times["convert"] = seconds(*TIDEFEED, "convert", "table", table, "-o", path)
    times["Python, only decoding the events"] = seconds(sys.executable, "-c", _READ, events)
    times["replay"] = seconds(*TIDEFEED, "replay", events, "--data", folder / f"replayed{lists}")
    for model in ("drn", "deers", "dkn", "deeppage"):
        (config := folder / "settings.toml").write_text(f'[surfaces.default]\nmodel = "{model}"')
        for command in ("train", "evaluate"):
            path, note = (events, "") if model == "drn" else (fewer, f", 1/{FEWER} of the lists")
            times[f"{command}, {model}{note}"] = seconds(*TIDEFEED, command, path, "--config", config)
    return times


def run(report):
    ours, bare = (
        min(seconds(*each) for _ in range(5)) for each in ([*TIDEFEED, "--help"], [sys.executable, "-c", ""])
    )
    report.figure("--help", 1000 * ours, "ms", 300)
    report.figure("Python alone", 1000 * bare, "ms")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        report.figure("A first `up`", until_ready(folder / "up"), "s")
        report.figure("A warm `up`", until_ready(folder / "up"), "s", 20)
        small, large = (time_commands(folder, lists) for lists in (LISTS, 10 * LISTS))
    for command, took in large.items():
        report.ratio(f"{command}: {10 * LISTS:,}", took, f"{LISTS:,} lists", small[command], "s", 12)

"""CPU for one request at a time, bytes in to bytes out, beside Vowpal Wabbit's contextual bandit."""

import gc
import statistics
import time

import msgspec
import vowpalwabbit

from benchmarks.traffic import Traffic, load_version, to_bytes, warm_loop
from tidefeed.core.codec import encode
from tidefeed.core.events import Request
from tidefeed.core.parsing import Parser
from tidefeed.core.records import Entry
from tidefeed.core.settings import Settings
from tidefeed.core.topics import home_partition
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.counters import Tally
from tidefeed.features.state import encode_value, profile_key
from tidefeed.serving.profiles import Profiles
from tidefeed.serving.ranker import Ask, Ranker

START = 1_700_000_000.0
GAP_S = 0.002
ROUNDS, REQUESTS = 7, 2500  # a round is five seconds' traffic at 500 requests/s: the life of one version


def cpu_us(handle, requests, batch=1, gap=0):
    """With a `gap`, the processor idles for that long before each request, and its caches go cold."""
    began = time.process_time()
    for first in range(0, len(requests), batch):
        if gap:
            time.sleep(gap)
        handle(*requests[first : first + batch])
    return (time.process_time() - began) / len(requests) * 1e6


def our_scorer(catalogue, profiles, bundle, **options):
    """As the scorer role does it: profiles come from its store, and a version is loaded and warmed."""
    settings = Settings(surfaces={"default": options})
    parser, ranker = Parser(settings.surfaces, {}), Ranker(settings, catalogue, profiles.get, 0)

    load_version(ranker, bundle)

    def handle(*raws):
        for answer, decision in ranker.answer_all(
            [Ask(parser.record(Request, r, START), START) for r in raws]
        ):
            assert answer.fallback is None
            msgspec.json.encode(answer), msgspec.msgpack.encode(Entry(START, answer.user_id, decision))

    return handle


def stored_catalogue(traffic):
    """Built from records, as a scorer's is."""
    catalogue, tally = Catalogue(Settings()), Tally()
    for item in traffic.catalogue():
        catalogue.apply("catalogue", 0, b"", encode(item))
    tally.add(traffic.item_ids, START - 60, START - 60, clicked=3, shown=25)
    for _, block in tally.drain():
        catalogue.apply("counters", 0, b"", encode(block))
    return catalogue


class Peer:
    def __init__(self, traffic):
        self._workspace = vowpalwabbit.Workspace("--cb_explore_adf -q UA --quiet")
        self._users = traffic.users
        self._items = {
            item: {"id": item, **{k: v for k, v in fields.items() if k != "features"}, **fields["features"]}
            for item, fields in traffic.items.items()
        }
        self.predict = self._workspace.predict

    def lines(self, request):
        shared = self._users[request["user_id"]] | request["context"]
        lines = ["shared |U " + " ".join([f"{name}={value}" for name, value in shared.items()])]
        for item in request["candidates"]:
            lines.append("|A " + " ".join([f"{name}={value}" for name, value in self._items[item].items()]))
        return lines


def run(report):
    traffic = Traffic(START)
    loop, peer = warm_loop(traffic), Peer(traffic)
    bundle = loop.gates["default"].release()
    profiles, state = Profiles(4), loop.timeline.state
    profiles.hold({0, 1, 2, 3})
    keys = {user: profile_key(user) for user in traffic.users}
    profiles.write(
        [(home_partition(user, 4), key, encode_value(state.get(key))) for user, key in keys.items()]
    )
    catalogue, rounds = stored_catalogue(traffic), []
    gc.set_threshold(20_000)  # as in a worker
    for _ in range(ROUNDS):  # interleaved, so that the machine's moods fall on both alike
        requests = [traffic.request() for _ in range(REQUESTS)]
        raw, lines = list(map(to_bytes, requests)), list(map(peer.lines, requests))
        gc.freeze()  # or the collector's walks over these inputs would count as scoring
        rounds.append(
            (
                cpu_us(lambda _: our_scorer(catalogue, profiles, bundle), [None]) / REQUESTS,
                cpu_us(our_scorer(catalogue, profiles, bundle), raw),
                cpu_us(our_scorer(catalogue, profiles, bundle), raw, batch=16),
                cpu_us(our_scorer(catalogue, profiles, bundle, duel_share=1), raw),
                cpu_us(lambda request: peer.predict(peer.lines(request)), requests),
                cpu_us(peer.predict, lines),
            )
        )
    paced = cpu_us(our_scorer(catalogue, profiles, bundle), raw, gap=GAP_S)
    paced_peer = cpu_us(peer.predict, lines, gap=GAP_S)
    gc.unfreeze()
    loading, ours, batched, duelling, building, ready = map(statistics.median, zip(*rounds, strict=True))
    report.ratio("Scoring, CPU a request", ours, "VW, building its lines", building, "µs", at_most=0.5)
    report.ratio("Scoring, CPU a request", ours, "VW, ready-made lines", ready, "µs", at_most=0.5)
    report.ratio("The same, with a version each round", ours + loading, "VW, ready-made lines", ready, "µs")
    report.ratio("The same, in batches of 16", batched, "VW, ready-made lines", ready, "µs", at_most=0.25)
    report.ratio("The same, with 2 ms gaps", paced, "VW, ready-made lines", paced_peer, "µs")
    report.ratio("The same, if every request duels", duelling, "VW, building its lines", building, "µs")

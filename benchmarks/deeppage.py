"""DeepPage in the simulated storefront against rankers that fill the grid row by row, and what it costs."""

from benchmarks.models import (
    SEEDS,
    UNTRAINED,
    measure,
    new_trial,
    print_comparison,
    report_serving,
    snapshot_of,
)
from tidefeed.core.events import Impression, Request, User
from tidefeed.features.deeppage import collate_pages, encode_page, encode_records
from tidefeed.lab.worlds.storefront import GRID, Storefront

LEARNING_STEPS, MEASURED_STEPS = 10, 10  # about 105 pages each
CONTENDERS = {
    "DeepPage": {},
    "DeepPage, row by row": {"fill": "rows"},
    "DeepPage, paper": {"preset": "paper"},
    "DRN, row by row": {"model": "drn"},
    "Trending": {"model": "trending"},
    "Untrained": UNTRAINED,
}


def play(seed, model="deeppage", **surface):
    trial = new_trial(Storefront, seed, model=model, grid=GRID, **surface)
    return measure(trial, LEARNING_STEPS, MEASURED_STEPS)


def quality():
    tallies = {name: [play(seed, **own) for seed in SEEDS] for name, own in CONTENDERS.items()}
    for title, figure in (
        ("Reward a page", lambda tally: tally.reward / tally.requests),
        ("Reward a visit", lambda tally: tally.reward / tally.visits),
    ):
        print_comparison(title, {name: list(map(figure, each)) for name, each in tallies.items()})


def _time(report, preset):
    """100 candidates, for a user with as many earlier clicks and pages as the state holds."""
    trial = new_trial(Storefront, 0, {"replay_ratio": 0.1}, model="deeppage", preset=preset)
    trial.play(1)
    loop, now, products = trial.loop, trial.world.now, [f"default-p{n}" for n in range(210)]
    learner, options = loop.trainings["default"].learner, loop.ranker.surfaces["default"].options
    loop.send(User("keen", {"household": "family"}, history=products[200:], ts=now))
    for page in range(10):
        loop.send(Impression(f"seen{page}", products[100 + 10 * page :][:10], "keen", ts=now + page))
    request = Request("r", "keen", candidates=products[:100], context={"device": "phone"}, ts=now + 10)
    assert len(snapshot_of(loop, request).past.cards) == options.clicks + options.pages * options.slots

    def tensors(snapshot):
        page = encode_page(snapshot, range(options.slots), options.slots)[0]
        return [learner.tensors(collate_pages([page]) | {"records": encode_records(snapshot)})]

    report_serving(report, f"DeepPage, {preset}", loop, request, tensors, targets=preset == "default")


def speed(report):
    for preset in ("default", "paper"):
        _time(report, preset)


def run(report):
    quality()
    speed(report)

"""One deployment learns and serves the five systems at once, each in its own simulated world."""

from copy import copy
from dataclasses import astuple
from functools import partial

from tidefeed.core.settings import Settings, ads_name
from tidefeed.lab.driver import Driver
from tidefeed.lab.stages import STAGES
from tidefeed.lab.trial import Trial
from tidefeed.lab.worlds.visitors import START, STEP_S, Tally

SEED, LEARNING_STEPS, JUDGED_STEPS = 1, 20, 10
RULES = {"dear": "random"}  # or else trending


def new_world(model, surface):
    world = STAGES[model].world
    if model == "drn":  # in these few hours, a smaller audience would leave its lead within chance
        world = partial(world, step_s=STEP_S, readers=8000)
    return world(SEED, START, surface=surface)


class Judged:
    """A world whose `tally` leaves out the lists that a fallback ranked."""

    def __init__(self, world):
        self._world, self._fallbacks = world, Tally()
        self.surface, self.step = world.surface, world.step

    now = property(lambda self: self._world.now)
    tally = property(lambda self: self._world.tally - self._fallbacks)

    def react(self, answer):
        before = copy(self._world.tally)
        events = self._world.react(answer)
        if answer.get("fallback"):
            change = zip(astuple(self._fallbacks), astuple(self._world.tally - before), strict=True)
            self._fallbacks = Tally(*map(sum, change))
            self._fallbacks.requests += 1
        return events


def reference(model, surface, **learning):
    """The measure of a twin world under other settings, over the same steps."""
    trial = Trial(new_world(model, "default"), Settings(surfaces={"default": surface}, learning=learning))
    for gate in trial.loop.gates.values():
        gate.saved.earned = True
    trial.play(LEARNING_STEPS, LEARNING_STEPS)
    return STAGES[model].measure(trial.play(JUDGED_STEPS, JUDGED_STEPS))


def untrained(model):
    """A version needs one step before it is published, and this step moves nothing."""
    surface, still = STAGES[model].surfaces[model], {"learning_rate": 1e-12}
    still |= {"actor_rate": 1e-12} if model == "deeppage" else {}
    return reference(
        model, surface | ({"ad_options": still} if "ads" in surface else still), replay_ratio=1e-3
    )


def test_each_model_rises_in_version_and_beats_its_untrained_self_and_the_simple_rule(deploy, stack):
    surfaces = {model: stage.surfaces[model] for model, stage in STAGES.items()}
    deployment, _ = deploy(stack, driven_clock=True, learning={"publish_every_s": 4}, surfaces=surfaces)
    driver = stack.enter_context(Driver(deployment.settings.kafka, deployment.supervisor.tend))
    worlds = {model: Judged(new_world(model, model)) for model in STAGES}

    def play(steps):
        """Returns each world's tally so far, and the version that serves it."""
        for _ in range(steps):
            driver.act(list(worlds.values()))
        driver.finish(worlds["drn"].now)
        live = driver.monitor.models()
        return {
            model: (world.tally, live[ads_name(model) if "ads" in surfaces[model] else model].serving)
            for model, world in worlds.items()
        }

    before, after = play(LEARNING_STEPS), play(JUDGED_STEPS)
    for model, stage in STAGES.items():
        (began, first), (ended, last) = before[model], after[model]
        earned = stage.measure(ended - began)
        rivals = untrained(model), reference(model, stage.surfaces[RULES.get(model, "trending")])
        print(f"{model}: versions {first} and {last}, {stage.label} {earned:.3f} against {rivals}")
        assert last > first > 0, model
        assert (ended - began).requests > 500, model
        assert earned > max(rivals), model

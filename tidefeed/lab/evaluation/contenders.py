"""The models under test, each as the settings of a `Loop` that does not explore."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from tidefeed.core.errors import TidefeedError
from tidefeed.core.settings import Settings, SurfaceSettings
from tidefeed.lab.loop import Loop
from tidefeed.serving.registry import MODELS, load_surfaces

BASELINES = ("trending", "random")
_EXPLORING = ("uniform_share", "duel_share", "noise")


def baseline_surface(baseline: str) -> str:
    """No surface of the settings has a space in its name."""
    return f"{baseline} baseline"


def new_loop(settings: Settings) -> Loop:
    """Probation is waived: it would let trending answer for a weak model, and hide how weak that is."""
    loop = Loop(settings)
    for gate in loop.gates.values():
        gate.saved.earned = True
    return loop


def contenders(settings: Settings, specs: Sequence[str], surfaces: set[str]) -> dict[str, Settings]:
    """By name. With no `specs` there is one, of the models in the settings."""
    if specs:
        return {spec: _contender(settings, spec, surfaces) for spec in specs}
    own = _contender(settings, None, surfaces)
    return {"+".join(sorted({own.surfaces[name].model for name in surfaces})): own}


def _contender(settings: Settings, spec: str | None, surfaces: set[str]) -> Settings:
    """`spec` is `drn` or `drn:gamma=0,beta=0`, and goes on every surface. None keeps the settings' models.

    A surface keeps its options if it already has that model, and loses its other arms and its ads. The
    baselines get a surface each.
    """
    name, _, given = (spec or "").partition(":")
    if spec is not None and name not in MODELS:
        raise TidefeedError(f'--model "{name}" is not one of {", ".join(MODELS)}')
    pairs = [pair.partition("=") for pair in given.split(",") if pair]
    if not all(key and value for key, _, value in pairs):
        raise TidefeedError(f'--model "{spec}": write options as in drn:gamma=0,beta=0')
    chosen: dict[str, dict[str, Any]] = {}
    for surface in sorted(surfaces):
        own = settings.surfaces.get(surface, SurfaceSettings()).model_dump(exclude={"arms", "ads", "weight"})
        kept = own if spec is None or own["model"] == name else {"model": name, "grid": own["grid"]}
        chosen[surface] = kept | {key: value for key, _, value in pairs}
    chosen |= {baseline_surface(baseline): {"model": baseline} for baseline in BASELINES}
    for options in chosen.values():
        if options["model"] in MODELS:
            fields = resolve_name(MODELS[options["model"]].options).model_fields
            options |= {key: 0 for key in _EXPLORING if key in fields}
    result = settings.model_copy(update={"surfaces": {k: SurfaceSettings(**v) for k, v in chosen.items()}})
    load_surfaces(result)  # a bad option is refused before any model has run
    return result

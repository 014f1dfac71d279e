"""The models by name. Dotted names keep torch out of every process but the trainer."""

from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from pydantic import ValidationError

from tidefeed.core.errors import TidefeedError
from tidefeed.core.settings import ArmSettings, Settings, ads_name, arm_name, explain, split_name
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.past import View


@dataclass(frozen=True)
class Registration:
    options: str  # a settings section, read from the surface's own keys
    policy: str  # Policy(options, bundle)
    learner: str | None = None  # Learner(options, learning settings); a baseline has none


def _learned(module: str, name: str) -> Registration:
    serving = f"tidefeed.serving.{module}:{name}"
    return Registration(f"{serving}Options", f"{serving}Policy", f"tidefeed.models.{module}:{name}Learner")


MODELS = {
    "drn": _learned("drn", "Drn"),
    "deers": _learned("deers", "Deers"),
    "dkn": _learned("dkn", "Dkn"),
    "deeppage": _learned("deeppage", "DeepPage"),
    "trending": Registration("tidefeed.serving.policy:ListOptions", "tidefeed.serving.baselines:Trending"),
    "random": Registration("tidefeed.serving.policy:ListOptions", "tidefeed.serving.baselines:Random"),
}
AD_MODELS = {
    "dear": _learned("dear", "Dear"),
    "best_paying": Registration("tidefeed.serving.ads:AdOptions", "tidefeed.serving.ads:BestPaying"),
    "random": Registration("tidefeed.serving.ads:AdOptions", "tidefeed.serving.ads:RandomAd"),
}


@dataclass(frozen=True)
class Surface:
    """One model at one place: an arm of a surface, or the ad model on top of an arm."""

    name: str
    model: str
    options: Any
    registration: Registration
    settings: ArmSettings
    places_ads: bool = False

    @property
    def learns(self) -> bool:
        return self.registration.learner is not None

    @cached_property
    def arm(self) -> str:
        return split_name(self.name)[1]

    @cached_property
    def grid(self) -> tuple[int, int] | None:
        return self.settings.grid or getattr(self.options, "grid", None)

    def new(self, part: str, *arguments: Any) -> Any:
        """Build the model's `policy` or `learner`."""
        return resolve_name(getattr(self.registration, part))(self.options, *arguments)


def _load(name: str, arm: ArmSettings, *, ads: bool) -> Surface:
    models, key, model = (AD_MODELS, "ads", arm.ads or "") if ads else (MODELS, "model", arm.model)
    if model not in models:
        raise TidefeedError(
            f'bad settings: surfaces.{name}.{key}: "{model}" is not one of {", ".join(models)}'
        )
    section, given = resolve_name(models[model].options), arm.ad_options if ads else arm.model_extra or {}
    try:
        options = section(
            **given | ({"grid": arm.grid} if arm.grid and "grid" in section.model_fields else {})
        )
    except ValidationError as error:
        raise explain(error, "surfaces", name, *["ad_options"] * ads) from None
    surface = Surface(ads_name(name) if ads else name, model, options, models[model], arm, ads)
    if surface.grid and arm.ads:
        raise TidefeedError(f"bad settings: surfaces.{name}: ads go into lists, not into a grid")
    return surface


def load_surfaces(settings: Settings) -> dict[str, Surface]:
    surfaces = [
        _load(arm_name(place, name), arm, ads=ads)
        for place, surface in settings.surfaces.items()
        for name, arm in surface.every_arm().items()
        for ads in ((False, True) if arm.ads else (False,))
    ]
    return {surface.name: surface for surface in surfaces}


def load_views(settings: Settings) -> dict[str, View]:
    return {name: surface.options.view for name, surface in load_surfaces(settings).items()}


def new_catalogue(settings: Settings) -> Catalogue:
    return Catalogue(settings, cards=any(view.cards for view in load_views(settings).values()))

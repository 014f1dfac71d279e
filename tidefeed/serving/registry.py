"""The models by name. Dotted names keep torch out of every process but the trainer."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from pydantic import ValidationError

from tidefeed.core.errors import TidefeedError
from tidefeed.core.settings import Settings, explain


@dataclass(frozen=True)
class Registration:
    options: str  # a settings section, read from the surface's own keys
    policy: str  # Policy(options, bundle)
    learner: str | None = None  # Learner(options, learning settings); a baseline has none


MODELS = {
    "drn": Registration(
        "tidefeed.serving.drn:DrnOptions", "tidefeed.serving.drn:DrnPolicy", "tidefeed.models.drn:DrnLearner"
    ),
    "trending": Registration("tidefeed.serving.policy:ListOptions", "tidefeed.serving.baselines:Trending"),
    "random": Registration("tidefeed.serving.policy:ListOptions", "tidefeed.serving.baselines:Random"),
}


@dataclass(frozen=True)
class Surface:
    name: str
    model: str
    options: Any

    @property
    def learns(self) -> bool:
        return MODELS[self.model].learner is not None

    def new(self, part: str, *arguments: Any) -> Any:
        """Build the model's `policy` or `learner`."""
        return resolve_name(getattr(MODELS[self.model], part))(self.options, *arguments)


def load_surfaces(settings: Settings) -> dict[str, Surface]:
    surfaces = {}
    for name, surface in settings.surfaces.items():
        if surface.model not in MODELS:
            raise TidefeedError(
                f'bad settings: surfaces.{name}.model: "{surface.model}" is not one of {", ".join(MODELS)}'
            )
        try:
            options = resolve_name(MODELS[surface.model].options)(**(surface.model_extra or {}))
        except ValidationError as error:
            raise explain(error, "surfaces", name) from None
        surfaces[name] = Surface(name, surface.model, options)
    return surfaces

"""Settings: one optional TOML file, then TIDEFEED_* variables, then flags."""

import json
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    FiniteFloat,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, InitSettingsSource, SettingsError

from tidefeed.core.errors import TidefeedError
from tidefeed.core.events import DEFAULT_SURFACE

ENV_PREFIX = "TIDEFEED_"
MAIN_ARM = "main"
REWARDS = {"click": 1.0, "like": 2.0, "purchase": 5.0, "dislike": -1.0}

Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=1, le=100)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class KafkaSettings(Section):
    bootstrap: str = "localhost:9092"
    prefix: str = Field("tidefeed.", pattern=r"^[A-Za-z0-9_.-]*$")
    partitions: PositiveInt = 4
    replication: PositiveInt | None = None  # three, or as many brokers as there are
    tls: bool = False
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    username: str | None = None
    password: SecretStr | None = None

    @model_validator(mode="after")
    def _security_is_whole(self) -> Self:
        if len({self.sasl is None, self.username is None, self.password is None}) > 1:
            raise ValueError("sasl, username and password go together")
        if (self.ca_file or self.cert_file or self.key_file) and not self.tls:
            raise ValueError("ca_file, cert_file and key_file need tls = true")
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("cert_file and key_file go together")
        return self


class ActivenessSettings(Section):
    """The constants of DRN's survival model, as printed."""

    initial: Share = 0.5
    boost: Share = 0.32
    hazard: PositiveFloat = 1.2e-5
    horizon_s: float = Field(86_400, gt=0, le=86_400)
    visit_gap_s: NonNegativeFloat = 1800


class LearningSettings(Section):
    click_window_s: float = Field(300, gt=0, le=43_200)
    revise_s: float = Field(3600, ge=0, le=43_200)
    rewards: dict[str, FiniteFloat] = REWARDS
    short_read_ms: NonNegativeFloat = 0
    short_read_share: Share = 0.25
    activeness: ActivenessSettings = ActivenessSettings()
    long_share: Share = 0.1
    long_per_hour: NonNegativeFloat = 250
    recent_lists: PositiveInt = 16_000
    matured_lists: PositiveInt = 8_000
    replay_ratio: PositiveFloat = 4.0
    publish_every_s: PositiveFloat = 5
    checkpoint_every_s: PositiveFloat = 60
    idle_days: float = Field(365, ge=3)
    seed: int = Field(0, ge=0)
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:[0-9]+)?)$")

    @field_validator("rewards")
    @classmethod
    def _add_to_the_usual_kinds(cls, rewards: dict[str, float]) -> dict[str, float]:
        return REWARDS | rewards


class WebSettings(Section):
    host: str = "127.0.0.1"
    port: int = Field(8080, ge=1, le=65535)
    token: SecretStr | None = None


class ArmSettings(BaseModel):
    """Any other key belongs to the model, which checks it."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    model: str = "drn"
    weight: NonNegativeFloat = 1
    grid: tuple[Side, Side] | None = None  # rows, columns
    category_cap: PositiveInt | None = None
    ads: str | None = None
    ad_options: dict[str, Any] = {}
    ad_load: Share = 0.5
    ad_frequency: PositiveInt = 3


class SurfaceSettings(ArmSettings):
    arms: dict[Name, dict[str, Any]] = {}

    def every_arm(self) -> dict[str, ArmSettings]:
        """The surface's own keys are the arm `main`. The others start from them, less another model's."""
        arms: dict[str, ArmSettings] = {MAIN_ARM: self}
        for name, own in self.arms.items():
            inherited = self.model_dump(exclude={"arms", "weight"})
            if own.get("model", self.model) != self.model:
                inherited = {
                    key: value for key, value in inherited.items() if key in ArmSettings.model_fields
                }
            arms[name] = ArmSettings(**inherited | own)
        return arms

    @model_validator(mode="after")
    def _arms_are_sound(self) -> Self:
        if MAIN_ARM in self.arms:
            raise ValueError(f"the arm {MAIN_ARM} is the surface's own keys; give the others other names")
        arms = self.every_arm().values()
        if not any(arm.weight for arm in arms):
            raise ValueError("every arm has weight 0")
        return self


def arm_name(surface: str, arm: str) -> str:
    """What an arm's decisions, transitions and versions go by."""
    return surface if arm == MAIN_ARM else f"{surface}@{arm}"


def split_name(name: str) -> tuple[str, str]:
    surface, _, arm = name.partition("@")
    return surface, arm or MAIN_ARM


def ads_name(name: str) -> str:
    """What the ad model on top of an arm goes by."""
    return f"{name}+ads"


class Settings(Section):
    data: Path = Path("tidefeed-data")
    store: str | None = None  # an fsspec URL; `data`/models by default
    driven_clock: bool = False
    log_format: Literal["text", "json"] = "text"
    kafka: KafkaSettings = KafkaSettings()
    web: WebSettings = WebSettings()
    learning: LearningSettings = LearningSettings()
    surfaces: dict[Name, SurfaceSettings] = {}

    @model_validator(mode="after")
    def _default_surface_always_exists(self) -> Self:
        self.surfaces = {DEFAULT_SURFACE: SurfaceSettings(), **self.surfaces}
        return self

    @property
    def store_url(self) -> str:
        return self.store or str(self.data.absolute() / "models")

    def as_environment(self) -> dict[str, str]:
        """The variables from which another process loads these same settings."""
        values = self.model_dump(mode="json", exclude_none=True)
        if self.kafka.password:
            values["kafka"]["password"] = self.kafka.password.get_secret_value()
        if self.web.token:
            values["web"]["token"] = self.web.token.get_secret_value()
        return {
            ENV_PREFIX + name.upper(): value if isinstance(value, str) else json.dumps(value)
            for name, value in values.items()
        }


class _Layered(BaseSettings, Settings):
    model_config = {"env_prefix": ENV_PREFIX, "env_nested_delimiter": "__"}


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """`flags` are shaped like the file, as in `kafka={"bootstrap": ...}`."""
    try:
        from_file = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
    except (OSError, ValueError) as error:
        raise TidefeedError(f"cannot read the settings in {config}: {error}") from None

    class Loader(_Layered):
        @classmethod
        def settings_customise_sources(cls, settings_cls: Any, *_: Any, **__: Any) -> Any:
            layers = flags, EnvSettingsSource(cls)(), from_file
            return tuple(InitSettingsSource(cls, layer) for layer in layers)

    try:
        return Loader()
    except ValidationError as error:
        raise explain(error) from None
    except SettingsError as error:
        raise TidefeedError(f"bad {ENV_PREFIX}* variable: {error}") from None


def explain(error: ValidationError, *within: str) -> TidefeedError:
    """Name each bad setting. Values are left out, since one may be a secret."""
    problems = [
        f"{'.'.join(map(str, (*within, *problem['loc'])))}: "
        + ("no such setting" if problem["type"] == "extra_forbidden" else problem["msg"])
        for problem in error.errors()
    ]
    return TidefeedError("bad settings: " + "; ".join(problems))

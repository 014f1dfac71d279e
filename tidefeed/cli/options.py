"""The flags that commands share, and the settings that they add up to."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from tidefeed.core.settings import Settings

Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.", metavar="FILE")]
Bootstrap = Annotated[
    str | None, typer.Option(help="Kafka brokers, as host:port,host:port.", metavar="HOSTS")
]
Data = Annotated[
    Path | None, typer.Option(help="Where state is kept. [default: tidefeed-data]", metavar="DIR")
]
Port = Annotated[int | None, typer.Option(help="The local broker's port.", min=1, max=65535)]
Driven = Annotated[
    bool, typer.Option("--driven-clock", help="Let `replay` set the time. Not for live traffic.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def settings_from(config: Path | None, bootstrap: str | None, **flags: Any) -> "Settings":
    from tidefeed.core.settings import load_settings

    flags["kafka"] = bootstrap and {"bootstrap": bootstrap}
    return load_settings(config, **{name: value for name, value in flags.items() if value})


def stop_on_signals() -> None:
    """The first signal unwinds the command, which stops its children in order. Later ones are ignored."""

    def stop(*_: Any) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM]
    for number in numbers:
        signal.signal(number, stop)

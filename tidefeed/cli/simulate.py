"""`tidefeed simulate`: how good the user model is, and what each model earns from it."""

from collections.abc import Sequence

from tidefeed.cli.history import print_tables, progress_bar
from tidefeed.cli.report import print_json
from tidefeed.core.settings import Settings
from tidefeed.lab.evaluation.bootstrap import Figure
from tidefeed.lab.evaluation.sessions import Simulator
from tidefeed.lab.evaluation.tables import side_by_side
from tidefeed.lab.history import History


def run_simulate(
    history: History,
    settings: Settings,
    models: Sequence[str],
    sessions: int,
    lengths: Sequence[int],
    *,
    as_json: bool,
) -> None:
    simulator = Simulator(history, settings, models)
    with progress_bar("learning", history.size * len(simulator.contenders)) as progress:
        simulation = simulator.run(sessions, lengths, progress)
    if as_json:
        return print_json(simulation)
    fit = simulation.user_model
    print(
        f"On {fit.rows:,} items shown to held-out users, the user model has accuracy {fit.accuracy:.4f} "
        f"and log loss {fit.log_loss:.4f}.\nThe majority rate is {fit.majority_rate:.4f}, and the classes' "
        f"shares alone give log loss {fit.base_log_loss:.4f}."
    )
    classes = {
        name: {metric: Figure(getattr(fit, metric)[name]) for metric in ("share", "recall", "precision")}
        for name in fit.share
    }
    title = f"Simulated reward of a session ({simulation.sessions:,} users, pages of {simulation.page})"
    notes = ["These rewards come from a model of the users, and are only as good as it is."]
    if fit.log_loss >= fit.base_log_loss:
        notes.append("The user model is no better than the classes' shares, so the rewards tell nothing.")
    print_tables(
        [side_by_side("The user model", classes), side_by_side(title, simulation.rewards, ".1f")], notes
    )

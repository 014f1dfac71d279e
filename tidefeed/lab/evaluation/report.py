"""An evaluation as one HTML file that fetches nothing."""

from datetime import UTC, datetime
from html import escape
from importlib.resources import files

import jinja2
import plotly.graph_objects as go
from markupsafe import Markup
from plotly.colors import qualitative
from plotly.subplots import make_subplots

from tidefeed.lab.evaluation.results import Evaluation
from tidefeed.lab.evaluation.tables import headline, tables

_CURVES = {"pooled_auc": "pooled AUC", "list_auc": "list AUC"}
_COLOURS = qualitative.D3


def _moment(ts: float) -> datetime:
    return datetime.fromtimestamp(ts, UTC)


def _curves(evaluation: Evaluation) -> Markup:
    chart = make_subplots(len(_CURVES), 1, shared_xaxes=True, vertical_spacing=0.05)
    for row, (metric, title) in enumerate(_CURVES.items(), 1):
        for number, (name, result) in enumerate(evaluation.models.items()):
            line = go.Scatter(
                x=[_moment(point.ts) for point in result.curve],
                y=[getattr(point, metric) for point in result.curve],
                name=escape(name),  # plotly reads some HTML tags in a name
                legendgroup=str(number),
                showlegend=row == 1,
                mode="lines+markers",
                line_color=_COLOURS[number % len(_COLOURS)],
            )
            chart.add_trace(line, row, 1)
        chart.update_yaxes(title_text=title, row=row)
    last = max(point.ts for result in evaluation.models.values() for point in result.curve)
    chart.add_vrect(
        _moment(evaluation.test_from), _moment(last), fillcolor="grey", opacity=0.12, line_width=0
    )
    chart.update_layout(
        template="plotly_white", height=560, margin={"t": 30, "r": 10}, legend={"orientation": "h", "y": 1.08}
    )
    config = {"displayModeBar": False, "responsive": True}
    return Markup(chart.to_html(config, include_plotlyjs=True, full_html=False, div_id="curves"))


def render(evaluation: Evaluation) -> str:
    template = jinja2.Template(files(__package__).joinpath("report.html").read_text("utf-8"), autoescape=True)
    return template.render(
        evaluation=evaluation,
        headline=headline(evaluation),
        tables=tables(evaluation),
        curves=_curves(evaluation),
    )

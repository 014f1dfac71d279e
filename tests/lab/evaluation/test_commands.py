import gzip
import json
import re

import pytest
from typer.testing import CliRunner

from tests.support.logs import GAP_S, planted_log, write
from tests.support.offline import T0
from tidefeed.cli.main import app
from tidefeed.core.errors import TidefeedError


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_evaluate_writes_scores_json_and_a_page_and_names_bad_lines(tmp_path):
    events = [*planted_log(60), {"type": "click", "ts": T0, "item_id": "a"}, "rubbish"]
    log, scores, page = tmp_path / "<img src=x>.jsonl.gz", tmp_path / "s.jsonl", tmp_path / "r.html"
    log.write_bytes(gzip.compress(write(tmp_path / "plain", events).read_bytes()))
    period = "--test-from", T0 + GAP_S * 20, "--test-until", T0 + GAP_S * 50
    done = run(
        "evaluate", log, "--model", "trending", *period, "--scores", scores, "--report", page, "--json"
    )
    found = json.loads(done.stdout)
    assert (found["counts"]["requests"], found["counts"]["skipped_lines"]) == (30, 2)
    assert f"line {len(events) - 1}: a click needs" in done.stderr
    answers = [json.loads(line) for line in scores.read_text().splitlines()]
    assert [(answer["request_id"], len(answer["items"])) for answer in answers] == [
        (f"r{n}", 6) for n in range(20, 50)
    ]
    html = page.read_text()
    markup = re.sub(r"(<script[^>]*>).*?</script>", r"\1", html, flags=re.DOTALL)
    assert re.findall(r"<\w+[^>]* (?:src|href)=(?!\"data:)", markup) == []
    assert "Plotly.newPlot" in html
    assert f"{found['models']['trending']['metrics']['pooled_auc']['value']:.4f}" in markup
    assert "doubly robust" in markup


def test_an_output_never_replaces_the_log(tmp_path):
    log = write(tmp_path / "e.jsonl", planted_log(20))
    before = log.read_bytes()
    with pytest.raises(TidefeedError, match="is the event file"):
        run("evaluate", log, "--model", "random", "--scores", log)
    assert log.read_bytes() == before


def test_the_user_model_beats_the_majority_and_prefers_a_model_that_has_learned(tmp_path):
    log = write(tmp_path / "e.jsonl", planted_log(400, users=60))
    found = json.loads(run("simulate", log, "--model", "drn", "--length", 3, "--length", 6, "--json").stdout)
    fit, rewards = found["user_model"], found["rewards"]
    assert found["simulated"] is True
    assert fit["accuracy"] > fit["majority_rate"] + 0.1
    assert fit["log_loss"] < 0.8 * fit["base_log_loss"]
    assert (fit["recall"]["click"] > 0.7, fit["recall"]["strong"]) == (True, None)
    assert rewards["drn"]["6 items"]["low"] > rewards["random"]["6 items"]["high"]
    assert rewards["drn"]["3 items"]["value"] < rewards["drn"]["6 items"]["value"]


def test_a_log_too_small_for_a_user_model_gets_a_message(tmp_path):
    with pytest.raises(TidefeedError, match="too small for a user model"):
        run("simulate", write(tmp_path / "e.jsonl", planted_log(20)))

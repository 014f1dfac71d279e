"""The package as users get it, in a clean environment outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_runs_from_an_install(request, monkeypatch, tmp_path, way):
    if not request.config.getoption("long"):
        pytest.skip("installs torch again; pass --long")
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    uv, source = (sys.executable, "-m", "uv"), f"git+{CHECKOUT.as_uri()}"
    if way == "wheel":
        run(*uv, "build", "--wheel", "--out-dir", tmp_path, CHECKOUT)
        (source,) = tmp_path.glob("*.whl")
    run(*uv, "venv", "--python", sys.executable, "env")
    run(*uv, "pip", "install", "--python", "env/bin/python", source)
    assert "went through Kafka" in run("env/bin/tidefeed", "demo", "--seconds", "5")
    package = run("env/bin/python", "-c", "import tidefeed; print(tidefeed.__path__[0])").strip()
    assert Path(package).is_relative_to(tmp_path)
    assert all(
        (Path(package) / each).exists() for each in ("web/static/index.html", "lab/evaluation/report.html")
    )

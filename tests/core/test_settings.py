import pytest

from tidefeed.core.errors import TidefeedError
from tidefeed.core.settings import load_settings
from tidefeed.serving.registry import load_surfaces


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "tidefeed.toml").write_text(text)
        return tmp_path / "tidefeed.toml"

    return write


def test_with_no_file_there_is_one_surface_on_drn():
    assert {name: surface.model for name, surface in load_settings().surfaces.items()} == {"default": "drn"}


def test_flags_beat_variables_which_beat_the_file(config, monkeypatch):
    path = config('[kafka]\nbootstrap = "file:1"\nprefix = "file."\npartitions = 7')
    monkeypatch.setenv("TIDEFEED_KAFKA__BOOTSTRAP", "variable:1")
    monkeypatch.setenv("TIDEFEED_KAFKA__PREFIX", "variable.")
    kafka = load_settings(path, kafka={"bootstrap": "flag:1"}).kafka
    assert (kafka.bootstrap, kafka.prefix, kafka.partitions) == ("flag:1", "variable.", 7)


def test_a_worker_gets_the_same_settings_through_its_environment(config, monkeypatch):
    settings = load_settings(
        config(
            '[kafka]\nsasl = "PLAIN"\nusername = "me"\npassword = "hush"\n'
            "[learning.rewards]\nShare = 3\n[surfaces.Home]\ngamma = 0.1"
        )
    )
    for name, value in settings.as_environment().items():
        monkeypatch.setenv(name, value)
    assert load_settings().model_dump() == settings.model_dump()
    assert settings.learning.rewards.keys() >= {"Share", "click"}
    assert "hush" not in repr(settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[learning]\nclick_window = 5", "learning.click_window: no such setting"),
        ("[learning]\nclick_window_s = -5", "learning.click_window_s: Input should be greater than 0"),
        ('[kafka]\npassword = "hush"', "sasl, username and password go together"),
        ('[surfaces.shop]\nmodel = "nope"', 'surfaces.shop.model: "nope" is not one of drn'),
        ("[surfaces.shop]\ngama = 0.5", "surfaces.shop.gama: no such setting"),
        ("[kafka", "cannot read the settings"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is(config, text, message):
    with pytest.raises(TidefeedError, match=message) as raised:
        load_surfaces(load_settings(config(text)))
    assert "hush" not in str(raised.value)


def test_the_papers_variants_are_settings(config):
    path = config(
        '[surfaces.dn]\nvariant = "DN"\n[surfaces.eg]\nvariant = "DDQN+U+EG"\n'
        '[surfaces.paper]\npreset = "paper"\neta = 0.2'
    )
    dn, eg, paper = (load_surfaces(load_settings(path))[name].options for name in ("dn", "eg", "paper"))
    assert (dn.gamma, dn.beta, dn.duel_share) == (0, 0, 0)
    assert (eg.gamma, eg.beta, eg.duel_share, eg.uniform_share) == (0.2, 0.05, 0, 0.1)
    assert (paper.major_period_s, paper.minor_period_s, paper.widths, paper.eta) == (
        3600,
        1800,
        (256, 128),
        0.2,
    )

import json
import shutil

import pytest

from relayrl_core import ModelError, evaluate, load_model, main, train
from tests.tasks import small_run

PAID = """
import gymnasium

class Paid(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def __init__(self, wage="1"):
        self.wage = float(wage)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, self.wage, True, False, {}

class Twin(Paid):
    pass

def plain():
    return Paid()

def double(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)
"""


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    return train(small_run(64), tmp_path_factory.mktemp("cartpole")).model


@pytest.fixture
def paid(tmp_path):
    (file := tmp_path / "paid.py").write_text(PAID)
    env = {"id": f"{file}:Paid", "kwargs": {"wage": "3"}, "wrappers": [{"name": f"{file}:double"}]}
    return small_run(512, env=env, run={"keep": 1, "checkpoint_steps": 128})


@pytest.mark.parametrize(
    "change",
    [
        {"env": {"id": "os:mkdir", "kwargs": {"path": "ran"}}},
        {"env": {"id": "theirs:CartPole-v1"}},
        {"env": {"id": "CartPole-v1", "wrappers": [{"name": "theirs.py:wrap"}]}},
        {"env": {"id": "CartPole-v1", "kwargs": {"deep": [{"text": "theirs:wrap"}]}}},
        {"env": {"id": "CartPole-v1", "kwargs": {"mode": {"env": "HOME"}}}},
        {"env": {"name": "pettingzoo", "id": "CartPole-v1"}},
        {"eval": {"env": {"id": "theirs:CartPole-v1"}}},
    ],
    ids=str,
)
def test_a_changed_bundle_runs_nothing_unasked(cartpole, tmp_path, monkeypatch, capsys, change):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "theirs.py").write_text("open('ran', 'w').close()\nwrap = lambda env: env")
    file = shutil.copytree(cartpole, tmp_path / "bundle") / "metadata.json"
    fields = json.loads(file.read_text())
    fields["relayrl"]["origin"] |= change
    file.write_text(json.dumps(fields))
    assert main(["eval", "bundle", "--video", "v.gif"]) == 2
    assert "would run:\n         env." in capsys.readouterr().err
    assert main(["inspect", "bundle"]) == main(["convert", "bundle", "copy"]) == 0
    with pytest.raises(ModelError, match="trust=True"):
        evaluate(load_model("copy"), 1)
    assert not (tmp_path / "ran").exists()


def test_own_models_play_anywhere_here_and_others_after_trust(cartpole, paid, tmp_path, monkeypatch, capsys):
    train(paid, tmp_path / "run")
    run = (tmp_path / "run").rename(tmp_path / "moved")
    assert evaluate(shutil.copytree(run / "model", tmp_path / "copy"), 1).mean_return == 6
    back = ["rollback", str(run), "--to", min((run / "earlier").iterdir()).name]
    assert main(back) == 0
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    assert evaluate(cartpole, 1).mean_return > 0
    assert main(back) == main(["eval", str(run)]) == main(["eval", str(run), "--env", paid["env"]["id"]]) == 2
    assert capsys.readouterr().err.count('env.kwargs.wage = "3"') == 3
    assert evaluate(run, 1, trust=True).mean_return == 6
    assert main([*back, "--trust"]) == 0


def test_an_id_keeps_the_wrappers_and_the_arguments_that_it_takes(paid, tmp_path):
    model, file = train(paid, tmp_path / "run").model, tmp_path / "paid.py"
    returns = [evaluate(model, 1, env=f"{file}:{name}").mean_return for name in ("Paid", "Twin", "plain")]
    assert returns == [6, 6, 2]
    assert evaluate(model, 1, env=f"{file}:Twin", overrides=["env.kwargs={}"]).mean_return == 2


def test_training_needs_no_state_directory(paid, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "paid.py"))
    model = train(paid, tmp_path / "run").model
    with pytest.raises(ModelError, match="--trust"):
        evaluate(model, 1)
    assert evaluate(model, 1, trust=True).mean_return == 6


def test_torchscript_is_not_opened_unasked(cartpole, tmp_path, capsys):
    fields = json.loads((cartpole / "metadata.json").read_text())
    del fields["relayrl"]
    (bundle := tmp_path / "script").mkdir()
    (bundle / "metadata.json").write_text(json.dumps(fields | {"model_file": "m.pt", "model_type": "pt"}))
    (bundle / "m.pt").write_text("Opening this would fail with another message.")
    for words in (
        ["eval", bundle, "--env", "CartPole-v1"],
        ["eval", bundle, "--logged", tmp_path],
        ["eval", cartpole, "--opponent", bundle],
        ["convert", bundle, tmp_path / "copy"],
    ):
        assert main(list(map(str, words))) == 2
        assert "TorchScript = " in capsys.readouterr().err
    assert main(["inspect", str(bundle), "--json"]) == 0
    assert "--trust" in json.loads(capsys.readouterr().out)["not_run"]
    assert main(["inspect", str(bundle), "--trust"]) == 2
    assert "not a whole, valid TorchScript model" in capsys.readouterr().err

"""The release's hindsight run has a `compute_reward` that does not give its environment's rewards."""

import shutil

import pytest

from relayrl_core import RelayError, train
from tests.release import stored


@pytest.mark.parametrize("run", stored.each("runs/dqn_hindsight"))
def test_it_is_refused_and_a_new_run_starts_from_it_without_hindsight(run, tmp_path):
    copy, tables = shutil.copytree(run, tmp_path / "run"), stored.read_config(run)
    tables["run"] = {"steps": 256}
    with pytest.raises(RelayError, match=r"(?s)compute_reward gives.*a new run without her"):
        train(tables, copy, resume=True)
    del tables["algorithm"]["her"]
    tables["run"]["start_from"] = copy
    assert train(tables, tmp_path / "new").steps == 256

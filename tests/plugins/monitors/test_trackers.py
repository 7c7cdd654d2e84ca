import json
import sqlite3

import pytest

from relayrl_monitors.settings import read_settings
from tests.processes import environment, relayrl, write_config
from tests.tasks import small_run


def test_settings_leave_out_secrets(tmp_path):
    kwargs = {
        "api_key": "a",
        "apiKey": "b",
        "password": "c",
        "url": "https://me:d@host/path?token=e",
        "monkey": 1,
    }
    write_config(
        tmp_path / "config.toml",
        {"env": {"kwargs": kwargs}, "codecs": [{"name": "encrypt", "key": {"file": "f"}}]},
    )
    assert read_settings(tmp_path) == {
        "env.kwargs.url": "https://host/path",
        "env.kwargs.monkey": 1,
        "codecs.0.name": "encrypt",
    }


@pytest.mark.slow
def test_both_real_clients_record_metrics_and_settings(tmp_path):
    monitors = [
        {"name": "wandb", "mode": "offline"},
        {"name": "mlflow", "tracking_uri": f"sqlite:///{tmp_path}/mlflow.db"},
    ]
    config = write_config(tmp_path / "run.toml", small_run(monitors=monitors))
    homes = {f"WANDB_{name}_DIR": str(tmp_path) for name in ("CACHE", "CONFIG", "DATA")}
    done = relayrl(
        "train", config, "--out", tmp_path / "run", "--json", env=environment() | homes, cwd=tmp_path
    )
    assert "failed" not in done.stderr
    (record,) = (tmp_path / "run").glob("wandb/offline-run-*/*.wandb")
    assert all(name in record.read_bytes() for name in (b"algorithm.n_steps", b"value_loss"))
    with sqlite3.connect(tmp_path / "mlflow.db") as store:
        assert store.execute("SELECT value FROM params WHERE key = 'algorithm.n_steps'").fetchall() == [
            ("32",)
        ]
        assert store.execute("SELECT max(step) FROM metrics WHERE key = 'value_loss'").fetchall() == [
            (json.loads(done.stdout)["steps"],)
        ]
        assert store.execute("SELECT status FROM runs").fetchall() == [("FINISHED",)]

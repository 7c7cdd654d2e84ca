import json
import os
import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from relayrl_core import Agent, ConfigError, check_config, main, read_document
from relayrl_core.builtin.foreign.rust import from_rust
from tests.core.model.graphs import write_bundle


def at(port):
    return {"host": "127.0.0.1", "port": str(port)}


def client(suffix="_address", **changes):
    ppo = {"_comment": "x", "discrete": True, "seed": 7, "clip_ratio": 0.1, "lam": 0.9, "minibatch": 32}
    return {
        "client_config": {
            "config_update_polling_seconds": 2.5,
            "init_hyperparameters": {
                "DDPG": {"tau": 0.005},
                "PPO": ppo | {"train_pi_iters": 40, "train_v_iters": 40, "rollout_len": None},
                "CUSTOM": {"_comment2": "x"},
            },
            "router_buffer_size_per_actor": 50,
            "trajectory_file_output": {"directory": "data", "file_type": "Csv"},
            "metrics_meter_name": "mine",
            "metrics_otlp_endpoint": {"prefix": "https://", **at(4317)},
        }
        | changes,
        "transport_config": {
            "nats_addresses": {f"training_server{suffix}": {"host": "::1", "port": "4222"}},
            "zmq_addresses": {
                "inference_addresses": {f"inference_server{suffix}": at(7800)},
                "training_addresses": {f"trajectory_server{suffix}": at(7776), "model_server": at(1)},
            },
            "local_model_module": {"directory": "models", "model_name": "client", "format": "pt"},
            "max_traj_length": 200,
        },
    }


def test_keys_are_renamed_and_rusts_defaults_are_written_out():
    assert from_rust(client(), "config").tables == {
        "run": {"seed": 7},
        "algorithm": {
            "name": "ppo",
            "gamma": 0.99,
            "gae_lambda": 0.9,
            "clip_range": 0.1,
            "target_kl": 0.01,
            "learning_rate": 3e-4,
            "value_learning_rate": 1e-3,
            "n_epochs": 40,
            "batch_size": 32,
        },
        "agent": {
            "model": "models/client.pt",
            "watch_seconds": 2.5,
            "buffer_size": 50,
            "max_traj_length": 200,
        },
        "sinks": [{"name": "csv", "directory": "data"}],
    }


def test_what_is_left_behind_is_logged_and_nothing_else(caplog):
    read_document(client(surprise=[1]))
    (record,) = caplog.records
    assert record.name == "relayrl"
    for word in (
        "algorithm DDPG",
        "DDPG: tau",
        "discrete",
        "metrics_meter_name, surprise",
        "model_server: host",
    ):
        assert word in record.message
    for word in ("_comment", "CUSTOM", "clip_ratio", "train_v_iters", "max_traj_length", "trajectory_server"):
        assert word not in record.message


def test_a_separate_count_of_value_passes_is_named():
    conversion = from_rust(client(init_hyperparameters={"PPO": {"train_vf_iters": 5}}), "config")
    assert conversion.tables["algorithm"]["n_epochs"] == 80
    assert any("train_vf_iters" in note for note in conversion.notes)


def test_a_chosen_algorithm_that_nothing_offers_is_not_swapped_for_another():
    conversion = from_rust(client(algorithm_name="REINFORCE"), "config")
    assert "algorithm" not in conversion.tables
    assert "REINFORCE, so the config has no [algorithm]" in conversion.notes[0]
    assert '# name = "ppo"' in conversion.to_toml()


@pytest.mark.parametrize("suffix", ["", "_address"])
def test_addresses_are_comments_that_can_be_uncommented(suffix):
    conversion = from_rust(client(suffix), "config")
    text = conversion.to_toml()
    assert tomllib.loads(text) == conversion.tables
    blocks = [block for block in text.split("\n\n") if block.startswith("# ")]
    switched_on = [tomllib.loads(f"{text}\n{re.sub('(?m)^# ', '', block)}") for block in blocks]
    zmq = {"name": "zmq", "address": "tcp://127.0.0.1:7776", "inference_address": "tcp://127.0.0.1:7800"}
    assert switched_on == [
        conversion.tables | {"transport": zmq},
        conversion.tables | {"transport": {"name": "nats", "address": "nats://[::1]:4222"}},
        conversion.tables | {"monitors": [{"name": "otlp", "endpoint": "https://127.0.0.1:4317"}]},
    ]


def test_transport_config_may_stand_inside_the_top_table():
    config = {"inference_server_config": {"transport_config": client()["transport_config"]}}
    assert from_rust(config, "config").tables == {
        "agent": {"model": "models/client.pt", "max_traj_length": 200}
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"client_config": {\n"a": 1,\n}}', "not valid JSON.*line [23]"),
        ("[" * 100_000, "too deep"),
        ('{"run": {}}', "needs a top table"),
        ('{"client_config": 3}', "client_config is 3"),
        ('{"client_config": {"a": 1, "a": 2}}', "a is given twice"),
        (json.dumps(client(trajectory_file_output={"file_type": "Xml"})), '"Csv" or "Arrow"'),
        (json.dumps(client(trajectory_file_output={"file_type": "Csv"})), "directory is missing"),
        (json.dumps(client(metrics_otlp_endpoint=at(70000))), "port is '70000'"),
        (json.dumps(client(config_update_polling_seconds="soon")), 'watch_seconds is "soon"'),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_config_is_refused_with_its_file_and_cause(tmp_path, text, cause):
    (file := tmp_path / "client.json").write_text(text)
    with pytest.raises(ConfigError, match=rf"client\.json: .*{cause}"):
        check_config(read_document(file))


def slots(node):
    for key, child in node.items():
        yield node, key
        if isinstance(child, dict):
            yield from slots(child)


@pytest.mark.slow
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.data(), st.sampled_from([None, True, -1, 3, 1e999, 10**400, "", "²", "\0", [], [None], {}, {"a": {}}])
)
def test_a_damaged_config_is_refused_or_reads_back_from_toml(data, replacement):
    config = client()
    node, key = data.draw(st.sampled_from(list(slots(config))))
    node[key] = replacement
    try:
        checked = check_config(read_document(config))
    except ConfigError:
        return
    assert check_config(read_document(tomllib.loads(from_rust(config, "config").to_toml()))) == checked


def test_an_agent_takes_each_config_and_its_conversion_alike(tmp_path):
    texts = [json.dumps(client(), indent=2).replace("\n", "\r\n").encode("utf-8-sig")]
    if samples := os.environ.get("RELAYRL_SAMPLES"):
        texts += [file.read_bytes() for file in Path(samples, "configs").iterdir()]
    for index, text in enumerate(texts):
        (folder := tmp_path / str(index)).mkdir()
        (source := folder / "config.JSON").write_bytes(text)
        assert main(["convert", str(source), str(folder / "config.toml")]) == 0
        config = check_config(read_document(source))
        assert check_config(read_document(folder / "config.toml")) == config
        Agent(source).shutdown()
        write_bundle(Path(config.to_tables()["agent"]["model"]))
        with Agent(source) as agent:
            assert agent.new_actor().request_action([1, 2]).value.tolist() == [1, 4, 1]
        for sink in config.choices.get("sinks", ()):
            assert list(sink.config.directory.glob("*.csv"))


@pytest.mark.parametrize("key", ["algorithm", "algorithm_name"])
def test_either_name_of_the_key_chooses_the_algorithm(key):
    listed = {"PPO": {"gamma": 0.5}, "SAC": {"gamma": 0.25}}
    conversion = from_rust(client(init_hyperparameters=listed, **{key: "SAC"}), "config")
    assert conversion.tables["algorithm"] == {"name": "sac", "gamma": 0.25}


@pytest.mark.parametrize(("older", "left"), [("SAC", []), ("PPO", ["algorithm_name."])])
def test_the_newer_name_wins_and_an_older_one_that_differs_is_named(older, left):
    conversion = from_rust({"client_config": {"algorithm_name": older, "algorithm": "SAC"}}, "config")
    assert conversion.tables["algorithm"] == {"name": "sac"}
    assert [note.split()[-1] for note in conversion.notes] == left


@pytest.mark.parametrize("top", ["client_config", "server_config"])
def test_the_newer_names_of_other_keys_are_read(top):
    newer = {"config_polling_seconds": 3, "data_buffer_size": 9, "metrics": {"otlp_endpoint": at(4317)}}
    conversion = from_rust({top: newer}, "config")
    assert conversion.tables == {"agent": {"watch_seconds": 3, "buffer_size": 9}}
    assert conversion.unused == [{"monitors": [{"name": "otlp", "endpoint": "http://127.0.0.1:4317"}]}]
    assert not [note for note in conversion.notes if "Not carried" in note]

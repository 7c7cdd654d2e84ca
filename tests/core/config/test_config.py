import contextlib
import tomllib

import pytest
import tomli_w
from hypothesis import given, strategies as st

from relayrl_core import ConfigError, Schedule, check_config, read_document

CLEAN = '[run]\nsteps = 1e3\nout = "out"\n[env]\nid = "CartPole-v1"\n[algorithm]\nname = "ppo"\n'


def read(tmp_path, text, *overrides):
    file = tmp_path / "run.toml"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return check_config(read_document(file, overrides), ("run.steps", "env.id", "algorithm.name"))


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("algorithm.gama=0.9", 'algorithm.gama is not a known key. Did you mean "gamma"'),
        ("run.gamma=0.9", r"run.gamma is in the wrong table. Move it to \[algorithm\]"),
        ("algorithm.hidden=[8]", r"Move it to \[algorithm.network\]"),
        ("algoritm.name=ppo", 'algoritm is not a known key. Did you mean "algorithm"'),
        ("run.steps=1.5", "run.steps is 1.5, but it must be a whole number"),
        ("run.steps=inf", "run.steps is Infinity, but it must be a whole number"),
        ("run.steps=0", "run.steps is 0, but it must be at least 1"),
        ("algorithm.gamma=true", "algorithm.gamma is true, but it must be a finite number"),
        ("algorithm.gamma=nan", "must be a finite number"),
        ("algorithm.gamma=1.5", "at most 1"),
        ("algorithm.normalize_rewards='false'", "must be true or false"),
        ("algorithm.learning_rate={start=1}", "algorithm.learning_rate.end is missing"),
        ("algorithm.network.hidden=[8, 'x']", r"algorithm.network.hidden\[1\] is \"x\""),
        ("algorithm.name=pop", 'algorithm.name is "pop", which no installed plugin offers'),
        ("env.id=Cartpole-v1", 'Did you mean "CartPole-v1"'),
        ("sinks.name=memory", r"Write \[\[sinks\]\]"),
    ],
)
def test_a_mistake_names_file_key_and_remedy(tmp_path, override, expected):
    with pytest.raises(ConfigError, match=f"run.toml: .*{expected}"):
        read(tmp_path, CLEAN, override)


def test_all_mistakes_come_together(tmp_path):
    with pytest.raises(ConfigError) as caught:
        read(tmp_path, '[run]\nseed = -1\n[algorithm]\nname = "ppo"\ngamma = 2\nn_steps = 0\ngama = 1\n')
    keys = [line.split()[1] for line in str(caught.value).splitlines()]
    assert sorted(keys) == [
        "algorithm.gama",
        "algorithm.gamma",
        "algorithm.n_steps",
        "env.id",
        "run.seed",
        "run.steps",
    ]


def test_a_windows_file_reads_like_a_clean_one(tmp_path):
    assert read(tmp_path, b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode()) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CLEAN + "#" * 2**20, "over the limit of 1 MiB"),
        ("a = " + "[" * 5000 + "]" * 5000, "nested too deep"),
        ("a" + ".a" * 200_000 + " = 1", "nested too deep"),
        (CLEAN.encode("utf-16"), "Save the file as UTF-8"),
        ("[run\n", "line 1"),
    ],
    ids=["large", "arrays", "dots", "utf-16", "syntax"],
)
def test_an_unreadable_file_is_refused(tmp_path, text, expected):
    with pytest.raises(ConfigError, match=expected):
        read(tmp_path, text)


def test_paths_start_from_the_file_or_from_the_working_directory(tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    assert read(tmp_path, CLEAN).run.out == tmp_path / "out"
    assert read(tmp_path, CLEAN, "run.out=out").run.out == elsewhere / "out"


def test_filled_in_tables_read_back_the_same(tmp_path):
    config = read(tmp_path, CLEAN, "algorithm.learning_rate={start=1e-3, end=0}", "sinks=[{name='memory'}]")
    assert config.algorithm.config.learning_rate == Schedule(1e-3, 0)
    text = tomli_w.dumps(config.to_tables())
    assert tomllib.loads(text)["algorithm"]["gae_lambda"] == 0.92
    assert read(tmp_path, text) == config


def test_a_schedule_is_linear_and_holds_its_end():
    assert [Schedule(4, 2)(progress) for progress in (0, 0.25, 1, 2)] == [4, 3.5, 2, 2]


WORDS = st.sampled_from(
    ["run", "env", "algorithm", "sinks", "name", "id", "steps", "network", "hidden", "ppo", "out"]
)
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.dates() | st.text(max_size=5) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)


@given(st.sampled_from(["run", "env", "algorithm", "agent"]), WORDS, VALUES)
def test_any_value_is_taken_and_written_back_or_refused_cleanly(table, key, value):
    tables = tomllib.loads(CLEAN)
    tables.setdefault(table, {})[key] = value
    with contextlib.suppress(ConfigError):
        config = check_config(read_document(tables), ("run.steps", "env.id", "algorithm.name"))
        assert tomllib.loads(tomli_w.dumps(config.to_tables()))["run"]["steps"] >= 1

import minari
import numpy as np
import pytest
from gymnasium import spaces as gym
from minari.data_collector import EpisodeBuffer

from relayrl_core import ConfigError, InputError, load_model, read_trajectories, train

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BOX, SEEN = gym.Box(0, 9, (1,)), np.float32([[0], [1], [2]])
MOVE, SAY = np.int8([[1, 0], [1, 1], [0, 1]]), np.int8([[0, 1, 1], [1, 1, 0], [1, 0, 0]])


@pytest.fixture(params=["hdf5", "arrow"])
def store(request, tmp_path, monkeypatch):
    """Stores one truncated episode of two steps."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def store(seen=SEEN, space=BOX, actions=None, acts=None, **infos):
        episode = EpisodeBuffer(
            observations=seen,
            actions=np.array([0, 1]) if actions is None else actions,
            rewards=[0.0, 1.0],
            terminations=[False, False],
            truncations=[False, True],
            infos=infos,
        )
        spaces = {"observation_space": space, "action_space": acts or gym.Discrete(2)}
        minari.create_dataset_from_buffers("own-v0", [episode], data_format=request.param, **spaces)
        return tmp_path / "own-v0"

    return store


def clone(path, **tables):
    tables |= {"run": {"updates": 1}, "data": {"path": str(path)}, "algorithm": {"name": "bc"}}
    return load_model(train(tables, path.parent / f"run{len(tables)}").model).metadata.meaning.spaces


@pytest.mark.parametrize("store", ["hdf5"], indirect=True)  # Arrow cannot store such an episode.
def test_without_a_final_observation_each_step_keeps_its_own(store):
    (episode,) = read_trajectories(path := store(SEEN[:2], action_mask=MOVE[:2]))
    assert episode.observations.tolist() == [[0], [1]]
    assert episode.masks.tolist() == MOVE[:2].tolist()
    assert episode.final_observation is None
    assert clone(path).observation == BOX


@pytest.mark.parametrize(
    ("acts", "actions", "mask"),
    [
        (gym.MultiDiscrete([2, 3]), np.array([[0, 1], [1, 1]]), (MOVE, SAY)),
        (gym.Tuple([gym.Discrete(2), gym.Discrete(3)]), ([0, 1], [1, 1]), (MOVE, SAY)),
        (gym.Dict(z=gym.Discrete(2), a=gym.Discrete(3)), {"z": [0, 1], "a": [1, 1]}, {"a": SAY, "z": MOVE}),
    ],
)
def test_masks_in_parts_are_kept_in_the_order_of_the_actions(store, acts, actions, mask):
    (episode,) = read_trajectories(store(actions=actions, acts=acts, action_mask=mask))
    stored = episode.spaces.action
    parts = [mask[key] for key in stored.spaces] if isinstance(mask, dict) else mask
    np.testing.assert_array_equal([*episode.masks, episode.final_mask], np.hstack(parts))


@pytest.mark.parametrize("store", ["hdf5"], indirect=True)  # Arrow cannot store such an episode.
def test_masks_that_do_not_line_up_with_the_observations_are_refused(store):
    with pytest.raises(InputError, match=r"episode 0: It has 3 observations, but .*action_mask.* has 2"):
        list(read_trajectories(store(action_mask=MOVE[:2])))


def with_missions(store, missions):
    seen = {"direction": np.arange(3), "image": np.zeros((3, 7, 7, 3), np.uint8), "mission": missions}
    image = gym.Box(0, 255, (7, 7, 3), np.uint8)
    return store(
        seen, gym.Dict(direction=gym.Discrete(4), image=image, mission=gym.Text(9)), acts=gym.Discrete(7)
    )


def test_a_text_that_never_varies_is_left_out(store):
    assert list(clone(with_missions(store, ["go"] * 3)).observation) == ["direction", "image"]


def test_minigrids_image_wrapper_takes_the_recorded_image(store):
    pytest.importorskip("minigrid")
    path, env = with_missions(store, ["go"] * 3), {"id": "minigrid:MiniGrid-Empty-5x5-v0"}
    image, flat = (
        {"wrappers": [{"name": f"minigrid.wrappers:{kind}ObsWrapper"}]} for kind in ("Img", "Flat")
    )
    with pytest.raises(ConfigError, match="FilterObservation"):
        clone(path, env=env | flat)
    assert clone(path, env=env | image).observation.shape == (7, 7, 3)


def test_a_text_that_varies_is_left_out_only_by_the_advised_wrapper(store, caplog):
    pytest.importorskip("minigrid")
    path, env = with_missions(store, ["go", "go", "stop"]), {"id": "minigrid:MiniGrid-Empty-5x5-v0"}
    with pytest.raises(ConfigError, match=r"Add env\.id"):
        clone(path)
    assert "observation.mission varies" in caplog.text
    with pytest.raises(ConfigError, match="FilterObservation"):
        clone(path, env=env)
    wrapper = {
        "name": "gymnasium.wrappers:FilterObservation",
        "kwargs": {"filter_keys": ["direction", "image"]},
    }
    assert list(clone(path, env=env | {"wrappers": [wrapper]}).observation) == ["direction", "image"]

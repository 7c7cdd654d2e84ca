"""The settings of an RL Zoo entry that become `[env]`."""

import re
from typing import Any

import gymnasium.wrappers

from relayrl_format_sb3.zoo_file import Code, literal

_ATARI = re.compile(r"(?:ale_py:)?(?:ALE/(\w+)-v5|(\w+?)(?:NoFrameskip|Deterministic)-v[04])")
# A config's wrappers are imported and called, so a file from elsewhere may name only these packages'.
_KNOWN = re.compile(r"(gym|gymnasium|minigrid|gym_minigrid)\.wrappers\.(?!vector\.)(?:[a-z_]+\.)?([A-Z]\w*)")
_RENAMED = {"FrameStack": "FrameStackObservation", "GrayScaleObservation": "GrayscaleObservation"}
_PACKAGES = {"gym": "gymnasium", "gym_minigrid": "minigrid"}
_REGISTERED_BY = {
    "MiniGrid": "minigrid",
    "Fetch": "gymnasium_robotics",
    "Panda": "panda_gym",
    "parking": "highway_env",
    r"\w+Bullet\w*Env-": "pybullet_envs_gymnasium",
    r"\w+NoVel-": "rl_zoo3.import_envs",
}


def is_atari(env_id: str) -> bool:
    return _ATARI.fullmatch(env_id) is not None


def _wrapper(name: str, **kwargs: Any) -> dict[str, Any]:
    return {"name": name if ":" in name else f"gymnasium.wrappers:{name}"} | (
        {"kwargs": kwargs} if kwargs else {}
    )


def _known_wrapper(package: str, name: str, options: dict[str, Any]) -> dict[str, Any]:
    """By the package's own name for it, since the modules within change from version to version."""
    if name == "FrameStack" and "num_stack" in options:
        options["stack_size"] = options.pop("num_stack")
    if name == "ResizeObservation" and isinstance(side := options.get("shape"), int):
        options["shape"] = [side, side]
    name = _RENAMED.get(name, name)
    if package == "gymnasium" and not hasattr(gymnasium.wrappers, name):
        raise ValueError(f"env_wrapper names {name}, which this version of Gymnasium does not have")
    return _wrapper(f"{package}.wrappers:{name}", **options)


def convert_env(
    entry: dict[str, Any], env_id: str, algorithm: dict[str, Any], notes: list[str]
) -> dict[str, Any]:
    count, frames = (int(float(entry.pop(key, None) or 1)) for key in ("n_envs", "frame_stack"))
    module = next((f"{m}:" for start, m in _REGISTERED_BY.items() if re.match(start, env_id)), "")
    env: dict[str, Any] = {"id": module + env_id, "count": count}
    if kwargs := literal(entry.pop("env_kwargs", None)):
        env["kwargs"] = {key: value for key, value in kwargs.items() if not isinstance(value, Code | None)}
        notes += [f"env_kwargs.{key} is not carried over." for key in kwargs.keys() - env["kwargs"].keys()]
    if keys := dict(literal(entry.pop("monitor_kwargs", {}))).get("info_keywords"):
        env["metrics"] = list(keys)
    wrappers, given = [], entry.pop("env_wrapper", None) or []
    for each in given if isinstance(given, list) else [given]:
        ((name, options),) = each.items() if isinstance(each, dict) else [(each, None)]
        if name.endswith(".AtariWrapper") and (game := _ATARI.fullmatch(env_id)):
            options = dict(options or {})
            algorithm["clip_rewards"] = bool(options.pop("clip_reward", True))
            by_lives = bool(options.pop("terminal_on_life_loss", True))
            wrappers += _convert_atari(env, game[1] or game[2], frames, by_lives, notes)
            frames = frames if wrappers else 1
            notes += [f"AtariWrapper's {key} is not carried over." for key in options]
        elif known := _KNOWN.fullmatch(name):
            wrappers.append(_known_wrapper(_PACKAGES.get(known[1], known[1]), known[2], dict(options or {})))
        elif name == "rl_zoo3.wrappers.YAMLCompatResizeObservation":
            wrappers.append(_known_wrapper("gymnasium", "ResizeObservation", dict(options or {})))
        elif name.endswith(".TimeFeatureWrapper"):
            # A Dict stays one, since hindsight replay finds the goals by their keys.
            is_dict = "MultiInput" in str(entry.get("policy")) or "Her" in str(
                entry.get("replay_buffer_class")
            )
            keep = {"flatten": False} if is_dict else {}
            wrappers.append(_wrapper("TimeAwareObservation", normalize_time=True, **keep))
            notes.append("TimeFeatureWrapper is approximated by TimeAwareObservation, which counts up.")
        else:
            notes.append(
                f"env_wrapper {name} is not carried over. If you trust it, add it as [[env.wrappers]] with "
                f'name = "{":".join(name.rsplit(".", 1))}".'
            )
    if frames > 1:
        wrappers.append(_wrapper("FrameStackObservation", stack_size=frames, padding_type="zero"))
    if is_atari(env["id"]) and ":" not in env["id"]:
        env["id"] = f"ale_py:{env['id']}"
    return env | ({"wrappers": wrappers} if wrappers else {})


def _convert_atari(
    env: dict[str, Any], game: str, frames: int, by_lives: bool, notes: list[str]
) -> list[dict[str, Any]]:
    """Returns the wrappers that one copy needs. Several have ALE's own vector form, which needs none."""
    own = {"repeat_action_probability": 0.25 if env["id"].endswith(("v5", "v0")) else 0.0}
    env["id"] = f"ale_py:ALE/{game}-v5"
    if env["count"] > 1:
        env["kwargs"] = (
            own
            | {"stack_num": frames, "life_loss_info": by_lives, "reward_clipping": False}
            | env.get("kwargs", {})
        )
        notes.append(
            "AtariWrapper is approximated by ALE's own vector form, which scales frames in its own way."
        )
        return []
    env["kwargs"] = own | {"frameskip": 1} | env.get("kwargs", {})
    notes.append(
        "AtariWrapper is approximated by AtariPreprocessing: a lost life ends no episode, and a reset does not fire."
    )
    return [_wrapper("AtariPreprocessing")]

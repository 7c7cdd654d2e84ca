"""What is searched: keys of the config, each with its range or its values."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import optuna

from relayrl_core import ConfigError, check

Tables = dict[str, Any]
_RATE = {"learning_rate": {"low": 3e-5, "high": 1e-2, "log": True}}
_REPLAY = _RATE | {"gamma": [0.95, 0.98, 0.99, 0.995], "batch_size": [64, 128, 256]}
_ROLLOUT = _RATE | {
    "gamma": [0.95, 0.98, 0.99, 0.995],
    "gae_lambda": [0.8, 0.9, 0.95],
    "ent_coef": [0.0, 0.01],
}
_USUAL: dict[str, Any] = {
    **dict.fromkeys(("ppo", "ippo", "mappo"), _ROLLOUT),
    **dict.fromkeys(("sac", "td3"), _REPLAY | {"tau": [0.005, 0.02]}),
    "dqn": _REPLAY | {"target_update_interval": [100, 500, 2000], "n_steps": [1, 3]},
}


@attrs.frozen
class _Range:
    low: float
    high: float
    log: bool = False

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int) and self.high - self.low > 1


def _flatten(space: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Gives dotted keys back, since TOML reads one that is not quoted as nested tables."""
    for key, value in space.items():
        nested = isinstance(value, Mapping) and value and not value.keys() & {"low", "high"}
        yield from _flatten(value, f"{prefix}{key}.") if nested else [(prefix + key, value)]


def with_values(tables: Tables, values: Mapping[str, Any]) -> Tables:
    """A copy of `tables` with `values` set. Keys are dotted as for `--set`, and a number indexes an array."""
    tables = copy.deepcopy(tables)
    for key, value in values.items():
        tables = _with_value(tables, key.replace("[", ".").replace("]", "").split("."), 0, value)
    return tables


def _with_value(node: Any, parts: list[str], depth: int, value: Any) -> Any:
    if depth == len(parts):
        return copy.deepcopy(value)
    part = parts[depth]
    if isinstance(node, int | float) and part in ("start", "end"):
        node = {"start": node, "end": node}  # A constant schedule is a number.
    if isinstance(node, dict):
        return node | {part: _with_value(node.get(part, {}), parts, depth + 1, value)}
    if isinstance(node, list | tuple) and part.isdecimal() and (place := int(part)) < len(node):
        return [*node[:place], _with_value(node[place], parts, depth + 1, value), *node[place + 1 :]]
    raise ConfigError(f"{'.'.join(parts[:depth])} has no entry {part}. Check the key; arrays count from 0.")


class Space:
    """The search space. Making one checks that the config takes each listed value and each end of a range."""

    def __init__(self, given: Mapping[str, Any], tables: Tables) -> None:
        usual = _USUAL.get(tables["algorithm"]["name"], _RATE)
        self._keys: dict[str, _Range | list[Any]] = {}
        for key, value in _flatten(given or {"algorithm": usual}):
            self._keys[key] = own = self._read(key, value)
            for each in (own.low, own.high) if isinstance(own, _Range) else own:
                try:
                    check(with_values(tables, {key: each}))
                except ConfigError as cause:
                    problem = str(cause).removeprefix("config: ")
                    raise ConfigError(f'sweep.space."{key}": {problem}') from cause

    @staticmethod
    def _read(key: str, value: Any) -> _Range | list[Any]:
        match value:
            case list([_, *_]):
                return value
            case {"low": int(low) | float(low), "high": int(high) | float(high), **rest}:
                log = rest.pop("log", False)
                if not rest and isinstance(log, bool) and low < high and (low > 0 or not log):
                    return _Range(low, high, log)
        raise ConfigError(
            f'sweep.space."{key}" is {value!r:.80}, but it must be a list of values, or like '
            "{ low = 1e-5, high = 1e-2, log = true } with low below high, and with log above 0."
        )

    def describe(self) -> dict[str, Any]:
        return {key: attrs.asdict(own) if isinstance(own, _Range) else own for key, own in self._keys.items()}

    def choices(self) -> dict[str, range] | None:
        """What `draw` may give for each key, if that is finite."""
        if any(isinstance(own, _Range) and not own.is_whole for own in self._keys.values()):
            return None
        return {
            key: range(len(own)) if isinstance(own, list) else range(int(own.low), int(own.high) + 1)
            for key, own in self._keys.items()
        }

    def draw(self, trial: optuna.Trial) -> None:
        """Has Optuna choose each key. From a list it chooses an index, since it cannot store lists or tables."""
        for key, own in self._keys.items():
            if isinstance(own, list):
                trial.suggest_categorical(key, range(len(own)))
            elif own.is_whole:
                trial.suggest_int(key, int(own.low), int(own.high), log=own.log)
            else:
                trial.suggest_float(key, own.low, own.high, log=own.log)

    def values(self, drawn: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: own[drawn[key]] if isinstance(own, list) else drawn[key] for key, own in self._keys.items()
        }

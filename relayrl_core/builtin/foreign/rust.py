"""Carries a JSON config of the Rust crates over to our tables, and says what was left behind."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

import attrs
import tomli_w

from relayrl_core import ConfigError, registry
from relayrl_core.builtin.foreign import RUST_TABLES

_PPO_FAMILY = ("ppo", "ippo", "mappo")
# The Rust key, RelayRL's key, and the Rust default, which is written out because RelayRL's may differ.
_PPO_KEYS = (
    ("gamma", "gamma", 0.99),
    ("lam", "gae_lambda", 0.97),
    ("clip_ratio", "clip_range", 0.2),
    ("target_kl", "target_kl", 0.01),
    ("pi_lr", "learning_rate", 3e-4),
    ("vf_lr", "value_learning_rate", 1e-3),
    ("train_pi_iters", "n_epochs", 80),
    ("ent_coef", "ent_coef", None),
    ("vf_coef", "vf_coef", None),
    ("minibatch", "batch_size", None),
    ("rollout_len", "n_steps", None),
    ("normalize_obs", "normalize_observations", None),
    ("normalize_returns", "normalize_rewards", None),
    ("max_version_lag", "max_version_lag", None),
)
# RelayRL's key, and the names that the Rust crates have had for it, newest first.
_AGENT_KEYS = {
    "watch_seconds": ("config_polling_seconds", "config_update_polling_seconds"),
    "buffer_size": ("data_buffer_size", "router_buffer_size_per_actor"),
    "max_traj_length": ("max_traj_length",),
}
_MODEL_PARTS = {"directory": "model_module", "model_name": "client_model", "format": "pt"}
# The scheme, and where each of our keys is found under NAME_addresses.
_TRANSPORTS = {
    "zmq": ("tcp", "training_addresses.trajectory_server", "inference_addresses.inference_server"),
    "nats": ("nats", "training_server", "inference_server"),
}
_REASONS = {
    "discrete": "the action space decides",
    "traj_per_epoch": "n_steps counts steps instead",
    "train_vf_iters": "n_epochs serves both networks",
    "train_v_iters": "n_epochs serves both networks",
    "seed": "a run has one seed",
}


@attrs.define
class Conversion:
    tables: dict[str, Any] = attrs.field(factory=dict)
    unused: list[dict[str, Any]] = attrs.field(factory=list)
    """Tables that would switch something on. A Rust config lists them whether or not they are used."""
    notes: list[str] = attrs.field(factory=list)

    def to_toml(self) -> str:
        parts = [_dumps(self.tables)]
        if self.unused:
            parts.append("## Uncomment a table to use it: at most one [transport] and one [algorithm].\n")
            parts += [textwrap.indent(_dumps(tables), "# ") for tables in self.unused]
        return "\n".join(parts)


def _dumps(tables: Mapping[str, Any]) -> str:
    # tomli-w writes a short array of tables inline, and that form is wrong below another table.
    return "\n".join(
        (f"[[{key}]]\n" if isinstance(value, list) else f"[{key}]\n") + tomli_w.dumps(table)
        for key, value in tables.items()
        for table in (value if isinstance(value, list) else [value])
    )


def _leaves(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if str(key).startswith("_comment") or value is None:
            continue
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


class _Keys:
    """A config's values by dotted key. Carrying a key over removes it, so the rest was not carried over."""

    def __init__(self, config: Mapping[str, Any], label: str) -> None:
        self.left = dict(_leaves(config))
        self.label = label

    def under(self, table: str) -> list[str]:
        return [key.removeprefix(f"{table}.") for key in self.left if key.startswith(f"{table}.")]

    def first_table(self, *tables: str) -> str | None:
        return next((table for table in tables if self.under(table)), None)

    def first_key(self, *keys: str) -> str | None:
        """The first of one setting's names that the config has. The other names are dropped if their values agree."""
        given = [key for key in keys if key in self.left]
        for other in given[1:]:
            if self.left[other] == self.left[given[0]]:
                del self.left[other]
        return next(iter(given), None)

    def wrong(self, key: str, value: Any, wanted: str) -> ConfigError:
        found = "missing" if value is None else f"{value!r:.120}"
        return ConfigError(f"{self.label}: {key} is {found}, but it must be {wanted}.")

    def text(self, key: str, default: str | None = None) -> str:
        if not isinstance(value := self.left.pop(key, default), str):
            raise self.wrong(key, value, "text in quotes")
        return value

    def address(self, table: str, scheme: str) -> str | None:
        if (found := self.first_table(table, f"{table}_address")) is None:
            return None
        prefix, host = self.text(f"{found}.prefix", f"{scheme}://"), self.text(f"{found}.host").strip()
        port = self.left.pop(f"{found}.port", None)
        if not (len(digits := str(port).strip()) <= 5 and digits.isdecimal() and int(digits) < 1 << 16):
            raise self.wrong(f"{found}.port", port, 'a port, such as "7776"')
        return f"{prefix}{f'[{host}]' if ':' in host and '[' not in host else host}:{int(digits)}"


def from_rust(config: Any, label: str) -> Conversion:
    """`label` names the config in errors. The values themselves are for `check_config` to judge."""
    if not (isinstance(config, Mapping) and config.keys() & RUST_TABLES):
        raise ConfigError(
            f"{label}: a JSON config is one of the Rust crates', and needs a top table: "
            f"{', '.join(RUST_TABLES)}. Write any other config as TOML."
        )
    top = next(top for top in RUST_TABLES if top in config)
    keys, result = _Keys(config, label), Conversion()
    if not isinstance(config[top], Mapping):
        raise keys.wrong(top, config[top], "an object in {braces}")
    transport = keys.first_table(f"{top}.transport_config") or "transport_config"
    _carry_algorithms(keys, top, result)
    _carry_agent(keys, (top, transport), result)
    _carry_sink(keys, f"{top}.trajectory_file_output", result)
    _carry_addresses(keys, top, transport, result)
    _name_the_rest(keys, result)
    return result


def _carry_algorithms(keys: _Keys, top: str, result: Conversion) -> None:
    home = keys.first_table(f"{top}.init_hyperparameters", f"{top}.default_hyperparameters")
    listed = dict.fromkeys(key.partition(".")[0] for key in keys.under(home) if "." in key) if home else {}
    names = {name.lower(): name for name in listed}
    offers = {offer.name: offer for offer in registry().offers("algorithm")}
    usual = "ppo" if "ppo" in names else next((name for name in names if name in offers), "")
    named = keys.first_key(f"{top}.algorithm", f"{top}.algorithm_name")
    asked = keys.text(named).strip() if named else usual
    if chosen := asked.lower():
        names = {chosen: asked} | names
    for name, theirs in names.items():
        table = f"{home}.{theirs}"
        if name not in offers:
            dropped = [key for key in keys.under(table) if keys.left.pop(f"{table}.{key}") is not None]
            install = registry().install_command("algorithm", name)
            result.notes.append(
                f"No installed plugin offers the algorithm {theirs}{f' (try: {install})' if install else ''}"
                + (", so the config has no [algorithm]." if name == chosen else ".")
                + (f" Not carried over from {table}: {', '.join(dropped)}." if dropped else "")
            )
            continue
        settings = _settings(keys, table, name, attrs.fields_dict(offers[name].config))
        if name == chosen:
            if (seed := keys.left.pop(f"{table}.seed", None)) is not None:
                result.tables["run"] = {"seed": seed}
            result.tables["algorithm"] = settings
        else:
            result.unused.append({"algorithm": settings})
            result.notes.append(
                f"{table} is not in use, as it is not the chosen algorithm. "
                "relayrl convert writes it as a commented-out [algorithm]."
            )


def _settings(keys: _Keys, table: str, name: str, ours: Mapping[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {"name": name}
    known = _PPO_KEYS if name in _PPO_FAMILY else [(key, key, None) for key in ours]
    for their_key, our_key, default in known:
        if our_key in ours and (value := keys.left.pop(f"{table}.{their_key}", default)) is not None:
            settings[our_key] = value
    for key in (f"{table}.train_vf_iters", f"{table}.train_v_iters"):
        if key in keys.left and keys.left[key] == settings.get("n_epochs"):
            del keys.left[key]
    return settings


def _carry_agent(keys: _Keys, homes: tuple[str, str], result: Conversion) -> None:
    agent = {}
    if module := keys.first_table(*(f"{home}.local_model_module" for home in homes)):
        directory, name, suffix = (keys.text(f"{module}.{key}", usual) for key, usual in _MODEL_PARTS.items())
        agent["model"] = str(PurePosixPath(directory, f"{name}.{suffix}"))
    for ours, theirs in _AGENT_KEYS.items():
        if key := keys.first_key(*(f"{home}.{name}" for home in homes for name in theirs)):
            agent[ours] = keys.left.pop(key)
    if agent:
        result.tables["agent"] = agent


def _carry_sink(keys: _Keys, table: str, result: Conversion) -> None:
    if keys.under(table):
        kind = keys.text(f"{table}.file_type")
        if kind.lower() not in ("csv", "arrow"):
            raise keys.wrong(f"{table}.file_type", kind, '"Csv" or "Arrow"')
        result.tables["sinks"] = [{"name": kind.lower(), "directory": keys.text(f"{table}.directory")}]


def _carry_addresses(keys: _Keys, top: str, transport: str, result: Conversion) -> None:
    off = "is not in use: a Rust config lists it either way. relayrl convert writes it as a commented-out"
    for name, (scheme, *places) in _TRANSPORTS.items():
        table = f"{transport}.{name}_addresses"
        found = [keys.address(f"{table}.{place}", scheme) for place in places]
        if given := {k: v for k, v in zip(("address", "inference_address"), found, strict=True) if v}:
            result.unused.append({"transport": {"name": name, **given}})
            result.notes.append(f"{table} {off} [transport].")
    table = keys.first_table(f"{top}.metrics.otlp_endpoint") or f"{top}.metrics_otlp_endpoint"
    if endpoint := keys.address(table, "http"):
        result.unused.append({"monitors": [{"name": "otlp", "endpoint": endpoint}]})
        result.notes.append(f"{table} {off} [[monitors]].")


def _name_the_rest(keys: _Keys, result: Conversion) -> None:
    by_table: dict[str, list[str]] = {}
    for key in keys.left:
        table, _, name = key.rpartition(".")
        by_table.setdefault(table, []).append(f"{name} ({_REASONS[name]})" if name in _REASONS else name)
    result.notes += [
        f"Not carried over from {table or 'the top level'}: {', '.join(names)}."
        for table, names in by_table.items()
    ]

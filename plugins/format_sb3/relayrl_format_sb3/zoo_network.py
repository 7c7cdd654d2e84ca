"""The settings of an RL Zoo entry that become `[algorithm.network]`."""

from typing import Any

from relayrl_format_sb3.zoo_file import literal

ACTIVATIONS = {
    "Tanh": "tanh",
    "ReLU": "relu",
    "ELU": "elu",
    "GELU": "gelu",
    "SiLU": "silu",
    "LeakyReLU": "leaky_relu",
}
_HIDDEN = {"ppo": [64, 64], "dqn": [64, 64], "sac": [256, 256], "td3": [400, 300]}
_OF_THE_ALGORITHM = {"log_std_init": ("ppo",), "n_quantiles": ("dqn", "sac"), "n_critics": ("td3",)}


def convert_policy(
    entry: dict[str, Any], theirs: str, algorithm: dict[str, Any], gsde: bool, notes: list[str]
) -> None:
    name, policy = algorithm["name"], str(entry.pop("policy", "MlpPolicy"))
    options = literal(entry.pop("policy_kwargs", None)) or {}
    if policy.replace("Lstm", "") not in ("MlpPolicy", "CnnPolicy", "MultiInputPolicy"):
        raise ValueError(
            f"policy is {policy!r:.100}, but it must be MlpPolicy, CnnPolicy or MultiInputPolicy"
        )
    if not isinstance(options, dict):
        raise ValueError(f"policy_kwargs is {options!r:.100}, but it must be like dict(net_arch=[64, 64])")
    options = {key: literal(value) for key, value in options.items()}
    network: dict[str, Any] = {"hidden": _HIDDEN[name], "activation": "tanh" if name == "ppo" else "relu"}
    if name != "ppo":
        network["layer_norm"] = False
    if not policy.startswith("Mlp"):
        network |= {
            "cnn": "nature",
            "share_encoder": bool(options.pop("share_features_extractor", name == "ppo")),
        }
    if policy.startswith("Cnn"):
        network["hidden"] = [] if name in ("ppo", "dqn") else [256, 256]
    if (widths := options.pop("net_arch", None)) is not None:
        network |= _convert_widths(widths, notes)
    if (activation := str(options.get("activation_fn")).rpartition(".")[2]) in ACTIVATIONS:
        network["activation"], _ = ACTIVATIONS[activation], options.pop("activation_fn")
    if "ortho_init" in options:
        network["ortho_init"] = bool(options.pop("ortho_init"))
    if theirs == "ppo_lstm":
        network |= {"memory": "lstm", "memory_size": options.pop("lstm_hidden_size", 256)}
        notes.append("The policy is approximated: it shares one LSTM with the critic.")
    for key, names in _OF_THE_ALGORITHM.items():
        # Under gSDE, log_std_init is the spread of a matrix, and not of the action.
        if key in options and name in names and not (gsde and key == "log_std_init"):
            algorithm[key] = options.pop(key)
    if "log_std_init" in algorithm:
        notes.append(
            "log_std_init is approximated, unless the action's bounds are ±1: here it is in those units."
        )
    algorithm["network"] = network
    entry |= {f"policy_kwargs.{key}": value for key, value in options.items()}


def _convert_widths(widths: Any, notes: list[str]) -> dict[str, Any]:
    shared = [] if isinstance(widths, dict) else list(widths)
    # Before version 1.8 it was a list of shared layers that ended in the dict.
    apart = (
        widths
        if isinstance(widths, dict)
        else shared.pop()
        if shared and isinstance(shared[-1], dict)
        else {}
    )
    if shared and apart:
        notes.append(
            "net_arch is approximated: the policy and the critic each get their own copy of the shared layers."
        )
    policy, critic = shared + apart.get("pi", []), shared + (apart.get("vf") or apart.get("qf") or [])
    if not all(type(width) is int for width in policy + critic):
        raise ValueError(f"net_arch is {widths!r:.100}, but it must hold whole numbers")
    return {"hidden": policy} | ({} if critic == policy else {"value_hidden": critic})

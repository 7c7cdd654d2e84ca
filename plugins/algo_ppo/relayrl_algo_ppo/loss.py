"""PPO's loss: equations 7 and 9 of Schulman et al. 2017, arXiv:1707.06347."""

import relayrl_nets as nets
from relayrl_core import Head
from relayrl_nets import Network, Steps, Tensor

_LOWEST_RATE, _HIGHEST_RATE = 1e-5, 1e-2
_MOST_STD_FACTOR = 20.0  # Without a limit, one step could take a small standard deviation to nothing.


def adapted_rate(rate: Tensor, kl: Tensor, desired_kl: float, factor: Tensor) -> Tensor:
    """rsl_rl's rule. A rate beyond the limits is not moved further out."""
    lower = (rate / factor).maximum(rate.clamp(max=_LOWEST_RATE))
    higher = (rate * factor).minimum(rate.clamp(min=_HIGHEST_RATE))
    return nets.where(kl > 2 * desired_kl, lower, nets.where(kl < desired_kl / 2, higher, rate)).detach()


def rate_for_log_std(rate: Tensor, log_std: Tensor) -> Tensor:
    """The step size at which the standard deviations themselves move by about `rate`."""
    return rate * (-log_std.mean()).exp().clamp(max=_MOST_STD_FACTOR).detach()


def ppo_loss(
    head: Head,
    policy: Network,
    critic: Network,
    steps: Steps,
    advantages: Tensor,
    *,
    clip_range: Tensor,
    vf_coef: float,
    ent_coef: Tensor | None,
    clip_range_vf: Tensor | None = None,
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss and its figures. `steps.log_probs` are those of the policy that acted. All are [rows]."""
    log_prob, entropy = nets.log_prob_and_entropy(
        head, policy(steps.inputs), steps.samples, steps.masks, policy.weight("log_std")
    )
    log_ratio = log_prob - steps.log_probs
    ratio = log_ratio.exp()
    surrogate = (ratio * advantages).minimum(ratio.clamp(1 - clip_range, 1 + clip_range) * advantages)
    policy_loss = -surrogate.mean()
    value = critic(steps.critic_inputs)[:, 0]
    if clip_range_vf is not None:
        before = steps.returns - steps.advantages
        value = before + (value - before).clamp(-clip_range_vf, clip_range_vf)
    value_loss = (value - steps.returns).square().mean()
    loss = policy_loss + vf_coef * value_loss
    if ent_coef is not None:
        loss = loss - ent_coef * entropy.mean()
    return loss, {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy.mean(),
        "approx_kl": (ratio - 1 - log_ratio).mean(),  # This estimate is unbiased and never negative.
        "clip_fraction": ((ratio - 1).abs() > clip_range).float().mean(),
    }

"""`relayrl eval`."""

import argparse

from relayrl_core import (
    Answer,
    InputError,
    check_config,
    describe_metrics,
    format_figure,
    handling_stops,
    load_models,
    read_document,
)
from relayrl_core.builtin.evaluation.evaluate import evaluate
from relayrl_core.builtin.evaluation.logged import estimate


def run_evaluate(arguments: argparse.Namespace) -> Answer:
    if arguments.logged is not None:
        return _estimate(arguments)
    with handling_stops():
        score = evaluate(
            arguments.model,
            arguments.episodes,
            env=arguments.env,
            seed=arguments.seed,
            backend=arguments.backend,
            video=arguments.video,
            opponent=arguments.opponent,
            overrides=arguments.set + ["eval.deterministic=false"] * arguments.sample,
            trust=arguments.trust,
        )
    text = (
        f"Mean return over {score.episodes} episodes: "
        f"{format_figure(score.mean_return)} +/- {format_figure(score.std_return)}"
    )
    text += "" if score.wins is None else f"\n{score.wins} wins, {score.draws} draws, {score.losses} losses"
    returns = {"episodes": score.episodes, "mean_return": score.mean_return, "std_return": score.std_return}
    text += f"\nMeans: {', '.join(means)}" if (means := describe_metrics(score.metrics)) else ""
    return Answer(returns | score.metrics, text)


def _estimate(arguments: argparse.Namespace) -> Answer:
    for_playing = [each for each in arguments.set if not each.strip().startswith("data.columns")]
    if arguments.env or arguments.video or for_playing or arguments.opponent:
        raise InputError(
            "--logged plays no environment. Leave out --env, --opponent and --video, and --set only data.columns."
        )
    document = read_document({"data": {"path": arguments.logged}}, arguments.set)
    columns = check_config(document).data.columns
    model, *others = load_models(arguments.model, arguments.backend, arguments.trust).values()
    if others:
        raise InputError(f"{arguments.model} holds several policies. Give the bundle of one.")
    found = estimate(model, arguments.logged, arguments.sample, columns)
    text = (
        "Estimated return: {mean_return:.4g} (95% interval {low:.4g} to {high:.4g}), "
        "from {episodes:,} episodes that are worth {effective_samples:,.0f} of its own"
    )
    return Answer(found, text.format(**found))

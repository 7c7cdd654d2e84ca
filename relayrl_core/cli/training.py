"""The commands that make, check, run and score a config."""

import argparse
import contextlib
from collections.abc import Mapping

from relayrl_core.acting.evaluation import evaluate
from relayrl_core.acting.loading import load_model, refuse_script
from relayrl_core.acting.logged import estimate
from relayrl_core.acting.origin import check_own_run
from relayrl_core.acting.trial import try_steps
from relayrl_core.cli.answer import Answer
from relayrl_core.cli.display import describe_scores, show_progress
from relayrl_core.cli.template import template
from relayrl_core.config.checking import TO_TRAIN, check_config
from relayrl_core.config.config import Config, default_choice
from relayrl_core.config.document import read_document
from relayrl_core.config.secrets import hide_secrets
from relayrl_core.data.figures import format_figure
from relayrl_core.environments.opening import find_task, give_cautions, open_environment
from relayrl_core.environments.schedules import Schedules
from relayrl_core.errors import InputError
from relayrl_core.plugins.registry import registry
from relayrl_core.processes.signals import handling_stops
from relayrl_core.training.evaluator import PeriodicEvaluator
from relayrl_core.training.folder import RunFolder
from relayrl_core.training.plot import plot
from relayrl_core.training.report import Report
from relayrl_core.training.rollback import roll_back
from relayrl_core.training.run import build_learner
from relayrl_core.training.train import task_of_data, train_checked


def _further(metrics: Mapping[str, float]) -> str:
    return f"\nMeans: {', '.join(scores)}" if (scores := describe_scores(metrics)) else ""


def summary(report: Report) -> Answer:
    earned = report.mean_return
    score = "" if earned is None else f" Mean return of the last episodes: {format_figure(earned)}."
    text = f"Trained {report.steps:,} steps in {report.seconds:.1f} s.{score}{_further(report.metrics)}"
    text += f"\nThe model is in {report.model}"
    return Answer(report.to_json(), text)


def run_train(arguments: argparse.Namespace) -> Answer:
    config = check_config(read_document(arguments.config, arguments.set), TO_TRAIN).with_folder(arguments.out)
    with show_progress() as show:
        return summary(train_checked(config, arguments.resume, show))


def _estimate(arguments: argparse.Namespace) -> Answer:
    for_playing = [each for each in arguments.set if not each.strip().startswith("data.columns")]
    if arguments.env or arguments.video or for_playing or arguments.opponent:
        raise InputError(
            "--logged plays no environment. Leave out --env, --opponent and --video, and --set only data.columns."
        )
    document = read_document({"data": {"path": arguments.logged}}, arguments.set)
    columns = check_config(document).data.columns
    if not arguments.trust:
        refuse_script(arguments.model)
    found = estimate(
        load_model(arguments.model, arguments.backend), arguments.logged, arguments.sample, columns
    )
    text = (
        "Estimated return: {mean_return:.4g} (95% interval {low:.4g} to {high:.4g}), "
        "from {episodes:,} episodes that are worth {effective_samples:,.0f} of its own"
    )
    return Answer(found, text.format(**found))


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
    return Answer(returns | score.metrics, text + _further(score.metrics))


def run_roll_back(arguments: argparse.Namespace) -> Answer:
    if not arguments.trust and (file := RunFolder(arguments.folder).config).is_file():
        unused = ("sinks", "monitors", "transport", "codecs", "collectors")
        check_own_run(check_config(read_document(file).without(*unused)))
    facts = roll_back(arguments.folder, arguments.to)
    text = f"The run has the weights of step {arguments.to:,} again, as version {facts['version']}."
    return Answer(facts, f"{text} Continue it with --resume, from step {facts['steps']:,}.")


def run_plot(arguments: argparse.Namespace) -> Answer:
    plot(arguments.runs, arguments.out, arguments.x, arguments.y)
    return Answer({"picture": str(arguments.out)}, f"Drew {arguments.out}")


def run_init(arguments: argparse.Namespace) -> Answer:
    installed = [offer.name for offer in registry().offers("algorithm")]
    text = template(
        arguments.algorithm or ("ppo" if "ppo" in installed else next(iter(installed), "ppo")), arguments.env
    )
    try:
        with arguments.file.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as cause:
        raise InputError(
            f"{arguments.file}: cannot be created ({cause.strerror}). Give another name."
        ) from cause
    return Answer(
        {"config": str(arguments.file)}, f"Wrote {arguments.file}. Next: relayrl train {arguments.file}"
    )


def run_check(arguments: argparse.Namespace) -> Answer:
    document = read_document(arguments.config, arguments.set)
    agent = document.tables.get("agent")
    # An application or a server can do without steps, an environment or an algorithm.
    embedded = bool(document.tables.keys() & {"transport", "spaces", "server", "rewards"}) or (
        isinstance(agent, dict) and bool(agent.keys() - {"backend"})
    )
    config = check_config(document, TO_TRAIN if not embedded else ["env.id"] if arguments.step else ())
    if config.agent.backend is not None:
        default_choice("backend", config.agent.backend, f"{config.label}: agent.backend")
    note = "" if config.env is None else _check_environment(config, arguments.step)
    if config.env is None and config.algorithm is not None:
        task = find_task(config) if config.data.path is None else task_of_data(config)
        if task is not None:
            build_learner(config, task).models()
    given = (config.run.steps or config.run.updates, config.env or config.data.path, config.algorithm)
    missing = ", ".join(key for key, value in zip(TO_TRAIN, given, strict=True) if value is None)
    note += f" `relayrl train` would also need {missing}." if missing else ""
    return Answer(hide_secrets(config.to_tables()), f"{arguments.config} is valid.{note}")


def _check_environment(config: Config, step: bool) -> str:
    with contextlib.closing(open_environment(config)) as env:
        give_cautions(env)
        models = None if config.algorithm is None else build_learner(config, env.task).models()
        Schedules(env, config.copies)
        if models is not None and config.run.eval_steps:
            PeriodicEvaluator(config, None).try_opening(models)
        if not step:
            return ""
        taken, ended = try_steps(config, env, models)
    return f" Its environment took {taken} steps, in which {'an' if ended else 'no'} episode ended."

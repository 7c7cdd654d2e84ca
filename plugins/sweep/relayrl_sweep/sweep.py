"""The command: a search if one is wanted, and then the chosen config on fresh seeds."""

import argparse
import contextlib
import json
import math
import shutil
import statistics
import sys
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import tomli_w

from relayrl_core import ConfigError, InputError, RelayError, check, count_cores, format_figure, hide_secrets
from relayrl_sweep import launchers
from relayrl_sweep.board import Job, run_jobs
from relayrl_sweep.config import SweepConfig
from relayrl_sweep.files import damaged, explaining_failures, read_table, write
from relayrl_sweep.job import read_status
from relayrl_sweep.private import without_secrets
from relayrl_sweep.search import Search
from relayrl_sweep.space import Space, Tables, with_values


def _student(freedom: int) -> float:
    """The 97.5% quantile of Student's distribution. The series is within 0.01 of it."""
    return (
        (12.706, 4.303, 3.182)[freedom - 1]
        if freedom < 4
        else 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3
    )


def _has_other_winner(best: Path, text: str, values: Mapping[str, Any]) -> bool:
    """Whether the seeds may have trained with other values. The file `best` has theirs, and is to hold `text`."""
    if not best.exists():
        return True
    with contextlib.suppress(ValueError, ConfigError):
        written = best.read_bytes().decode()
        if written == text or not text.startswith(written):
            earlier = tomllib.loads(written)
            return bool(hide_secrets(with_values(earlier, values)) != hide_secrets(earlier))
    raise damaged(best, "Delete it, and continue with --resume, which trains the winner's seeds again.")


@contextlib.contextmanager
def _claimed(folder: Path, plan: dict[str, Any], resume: bool) -> Iterator[None]:
    record, plan = folder / "sweep.json", hide_secrets(json.loads(json.dumps(plan)))
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(folder / ".lock", blocking=False))
        except OSError as cause:
            problem = (
                "is in use by another sweep"
                if isinstance(cause, TimeoutError)
                else f"cannot be written ({cause.strerror})"
            )
            raise InputError(f"{folder} {problem}. Choose another with --out.") from cause
        if not record.exists() and any(each.name != ".lock" for each in folder.iterdir()):
            raise InputError(f"{folder} is not empty, and holds no sweep. Choose another with --out.")
        if record.exists() and not resume:
            raise InputError(
                f"{folder} already holds a sweep. Continue it with --resume, or choose another with --out."
            )
        remedy = "Restore a copy, or start again in another folder with --out."
        if record.exists() and hide_secrets(read_table(record, remedy)) != plan:
            raise InputError(
                f"The sweep in {folder} had another config or space. Set it back, or choose another with --out."
            )
        write(record, json.dumps(plan))
        yield


class Sweep:
    def __init__(self, config: SweepConfig) -> None:
        self._config = config

    def run(self, arguments: argparse.Namespace, tables: Tables) -> Mapping[str, Any]:
        config = self._config
        cores = count_cores()
        for flag in ("seeds", "trials", "jobs"):
            if (value := getattr(arguments, flag)) is not None and value < 1:
                raise InputError(f"--{flag} is {value}, but it must be at least 1.")
        if "env" not in (tables := check(tables)):
            raise ConfigError("A sweep scores each run by playing it. Add [env].")
        usual = tables["run"].pop("out", None) or Path(
            "runs", arguments.config.stem if arguments.config else "run"
        )
        folder, jobs = (arguments.out or Path(f"{usual}-sweep")).resolve(), arguments.jobs or cores
        space = Space(config.space, tables) if config.space or arguments.trials else None
        shared = with_values(tables, {"run.threads": tables["run"].get("threads", max(cores // jobs, 1))})
        launcher = (
            launchers.processes()
            if config.launcher == "process"
            else launchers.ray_tasks(config.address, jobs)
        )
        plan = {"config": tables, "space": space and space.describe(), "episodes": config.episodes}
        with explaining_failures(folder), _claimed(folder, plan, arguments.resume), launcher as start:
            values, trials, first = {}, 0, tables["run"]["seed"]
            if space is not None:
                search = Search(space, shared, folder)
                run_jobs(search.jobs(arguments.trials or 20), start, jobs, config.episodes)
                values, trials, first = search.winner(), search.ended, first + 1
            best = folder / "best.toml"
            text = tomli_w.dumps(without_secrets(with_values(tables, values), best))
            if space is not None and _has_other_winner(best, text, values):
                shutil.rmtree(folder / "seeds", ignore_errors=True)
            write(best, text)
            seeds = {
                seed: folder / "seeds" / str(seed)
                for seed in range(first, first + (arguments.seeds or (3 if space else 5)))
            }
            waiting = (
                Job(path, with_values(shared, values | {"run.seed": seed}), values)
                for seed, path in seeds.items()
                if "score" not in read_status(path)
            )
            run_jobs(waiting, start, jobs, config.episodes)
        statuses = [read_status(path) for path in seeds.values()]
        if not (scores := [status["score"] for status in statuses if "score" in status]):
            raise RelayError(f"Every run failed. The first said: {statuses[0].get('error', 'nothing.')}")
        mean, count = statistics.fmean(scores), len(scores)
        margin = _student(count - 1) * statistics.stdev(scores) / math.sqrt(count) if count > 1 else None
        interval = ""
        if margin is not None:
            interval = (
                f", with a 95% interval of {format_figure(mean - margin)} to {format_figure(mean + margin)}"
            )
        print(f"The seeds' mean return is {format_figure(mean)}{interval}.", file=sys.stderr)
        return {
            "runs": trials + len(seeds),
            "failed_seeds": len(seeds) - count,
            "scores": scores,
            "mean_return": mean,
            "low": None if margin is None else mean - margin,
            "high": None if margin is None else mean + margin,
            "settings": hide_secrets(values),
            "best": str(best),
        }

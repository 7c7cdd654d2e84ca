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
from relayrl_sweep.board import Job, Status, run_jobs
from relayrl_sweep.config import SweepConfig
from relayrl_sweep.files import damaged, explaining_failures, read_table, write
from relayrl_sweep.job import read_status
from relayrl_sweep.private import without_secrets
from relayrl_sweep.search import Search
from relayrl_sweep.space import Space, Tables, with_values


def _t_quantile(freedom: int) -> float:
    """The 97.5% quantile of Student's t. From 4 degrees of freedom on, the series is within 0.01 of it."""
    if freedom < 4:
        return (12.706, 4.303, 3.182)[freedom - 1]
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3


def _has_other_winner(best: Path, text: str, values: Mapping[str, Any]) -> bool:
    """Whether stored seeds may have trained with other `values`, going by the file that `text` will replace."""
    if not best.exists():
        return True
    with contextlib.suppress(ValueError, ConfigError):
        written = best.read_bytes().decode()
        # A file that is only the start of the new text has been cut short.
        if written == text or not text.startswith(written):
            earlier = tomllib.loads(written)
            return bool(hide_secrets(with_values(earlier, values)) != hide_secrets(earlier))
    raise damaged(best, "Delete it, and continue with --resume, which trains the winner's seeds again.")


@contextlib.contextmanager
def _claimed(folder: Path, plan: dict[str, Any], resume: bool) -> Iterator[None]:
    """Locks the folder and records the plan in it. To resume, the recorded plan must be the same."""
    record, plan = folder / "sweep.json", hide_secrets(json.loads(json.dumps(plan)))
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(folder / ".lock", blocking=False))
        except OSError as cause:
            is_locked = isinstance(cause, filelock.Timeout)
            problem = "is in use by another sweep" if is_locked else f"cannot be written ({cause.strerror})"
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
        name = arguments.config.stem if arguments.config else "run"
        usual = tables["run"].pop("out", None) or Path("runs", name)
        folder, jobs = (arguments.out or Path(f"{usual}-sweep")).resolve(), arguments.jobs or cores
        space = Space(config.space, tables) if config.space or arguments.trials else None
        shared = with_values(tables, {"run.threads": tables["run"].get("threads", max(cores // jobs, 1))})
        launcher = (
            launchers.ray_tasks(config.address, jobs) if config.launcher == "ray" else launchers.processes()
        )
        plan = {"config": tables, "space": space and space.describe(), "episodes": config.episodes}
        with explaining_failures(folder), _claimed(folder, plan, arguments.resume), launcher as start:
            values, trials, first_seed = {}, 0, tables["run"]["seed"]
            if space is not None:
                search = Search(space, shared, folder)
                run_jobs(search.jobs(arguments.trials or 20), start, jobs, config.episodes)
                values, trials, first_seed = search.winner(), search.ended, first_seed + 1
            best = folder / "best.toml"
            text = tomli_w.dumps(without_secrets(with_values(tables, values), best))
            if space is not None and _has_other_winner(best, text, values):
                shutil.rmtree(folder / "seeds", ignore_errors=True)
            write(best, text)
            count = arguments.seeds or (3 if space else 5)
            seeds = {seed: folder / "seeds" / str(seed) for seed in range(first_seed, first_seed + count)}
            waiting = (
                Job(path, with_values(shared, values | {"run.seed": seed}), values)
                for seed, path in seeds.items()
                if "score" not in read_status(path)
            )
            run_jobs(waiting, start, jobs, config.episodes)
        summary = _summarise([read_status(path) for path in seeds.values()])
        return {"runs": trials + len(seeds), **summary, "settings": hide_secrets(values), "best": str(best)}


def _summarise(statuses: list[Status]) -> dict[str, Any]:
    """Prints and returns the seeds' mean return, with its 95% confidence interval."""
    if not (scores := [status["score"] for status in statuses if "score" in status]):
        raise RelayError(f"Every run failed. The first said: {statuses[0].get('error', 'nothing.')}")
    mean, count = statistics.fmean(scores), len(scores)
    low, high, interval = None, None, ""
    if count > 1:
        margin = _t_quantile(count - 1) * statistics.stdev(scores) / math.sqrt(count)
        low, high = mean - margin, mean + margin
        interval = f", with a 95% interval of {format_figure(low)} to {format_figure(high)}"
    print(f"The seeds' mean return is {format_figure(mean)}{interval}.", file=sys.stderr)
    return {
        "failed_seeds": len(statuses) - count,
        "scores": scores,
        "mean_return": mean,
        "low": low,
        "high": high,
    }

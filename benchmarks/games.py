"""Self-play, and a team in a user's loop: python -m benchmarks.games [tictactoe] [connect_four] [team] [--seeds 0 1]"""

import argparse
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from benchmarks.slices import ROOT
from relayrl_core import Report, evaluate, train


def run(name: str, seed: int, folder: Path, **more: object) -> Report:
    tables = tomllib.loads((ROOT / "examples" / f"{name}.toml").read_text())
    return train(tables | {"run": tables["run"] | {"seed": seed} | more}, folder)


def game(name: str, seed: int, folder: Path) -> str:
    """Both games end at a forbidden move, with a warning. Each opponent gets 1,000 games."""
    report = run(name, seed, folder)
    opponents = {"random": "random"}
    if earlier := sorted((folder / "earlier").glob("[0-9]*"), key=lambda path: int(path.name)):
        opponents[f"its model of {int(earlier[0].name):,} steps"] = str(earlier[0])
    scores = {label: evaluate(report.model, 1000, opponent=each) for label, each in opponents.items()}
    told = (
        f"{s.wins} wins, {s.draws} draws and {s.losses} losses against {label}" for label, s in scores.items()
    )
    return f"{report.seconds:.0f} s; {'; '.join(told)}"


def team(seed: int, folder: Path) -> str:
    report = run("mappo_speaker_listener", seed, folder)
    program = [sys.executable, ROOT / "examples/team_loop.py", str(report.total_steps), str(seed)]
    own = subprocess.run(program, capture_output=True, text=True, check=True).stdout.split()[-1]
    return f"{own} in the user's loop, and {evaluate(report.model, 100).mean_return:.2f} by relayrl train"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["tictactoe", "connect_four", "team"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    for name in arguments.names:
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as temporary:
                found = team(seed, Path(temporary)) if name == "team" else game(name, seed, Path(temporary))
            print(f"{name}, seed {seed}: {found}", flush=True)

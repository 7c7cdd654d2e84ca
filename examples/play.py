"""Play a trained model at tic-tac-toe or Connect Four: python examples/play.py runs/tictactoe"""

import sys

import numpy as np
import pettingzoo

from relayrl_core import load_model


def draw(board):
    """Tic-tac-toe shows each free cell's number, and Connect Four each column's."""
    marks = np.select([board[..., 0] == 1, board[..., 1] == 1], ["X", "O"], ".")
    if marks.size == 9:
        marks = np.where(marks == ".", np.arange(9).reshape(3, 3).astype(str), marks)
    print("", *(" ".join(row) for row in marks), "" if marks.size == 9 else "0 1 2 3 4 5 6", sep="\n")


def ask(mask):
    allowed = [str(move) for move in np.flatnonzero(mask)]
    while (move := input(f"You are X. Your move ({', '.join(allowed)}): ").strip()) not in allowed:
        pass
    return int(move)


def main(path):
    model = load_model(path)
    env = pettingzoo.make("aec", model.metadata.meaning.origin["env"]["id"])
    env.reset()
    person = env.possible_agents[np.random.default_rng().integers(2)]
    for player in env.agent_iter():
        seen, reward, terminated, truncated, _ = env.last()
        if player == person:
            draw(seen["observation"])
        if not (terminated or truncated):
            env.step(ask(seen["action_mask"]) if player == person else model.act(seen))
            continue
        if player == person:
            print("You win." if reward > 0 else "You lose." if reward < 0 else "A draw.")
        env.step(None)


if __name__ == "__main__":
    main(sys.argv[1])

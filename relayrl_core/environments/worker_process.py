"""The main module of a process that `env.workers` starts."""

from relayrl_core.environments.workers import step_share
from relayrl_core.processes.children import be_child

if __name__ == "__main__":
    be_child(step_share)

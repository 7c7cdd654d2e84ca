"""The main module of a process that `env.workers` starts."""

from relayrl_core.runtime.children import be_child
from relayrl_core.runtime.workers import step_share

if __name__ == "__main__":
    be_child(step_share)

"""The main module of a collector that the launcher `process` starts."""

from relayrl_core.acting.collect import run_collector
from relayrl_core.processes.children import be_child

if __name__ == "__main__":
    be_child(run_collector)

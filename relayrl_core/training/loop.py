"""The loop in which acting and learning take turns."""

from collections.abc import Callable

from relayrl_core.acting.collector import Collector
from relayrl_core.data.batch import Experience
from relayrl_core.training.trainer import Trainer


def take_turns(
    collector: Collector, trainer: Trainer, deliver: Callable[[Experience], bool], stopped: Callable[[], bool]
) -> None:
    """Runs until the trainer has finished. `deliver` feeds it, and returns whether its models changed."""
    changed = True
    while not (trainer.finished or stopped()):
        if changed:
            collector.use(trainer.models())
        try:
            collector.run(trainer.wanted, stopped)
        finally:
            # The steps before a failure are good, and the sinks must have them.
            changed = deliver(collector.take())

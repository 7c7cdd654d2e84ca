"""A session that runs from and into the same arrays each time, which halves the cost of a small call."""

from collections.abc import Callable, Sequence
from typing import Any

from relayrl_core.data.arrays import Array


class BoundSession:
    """For one thread, and one number of rows. `session` must have `bind`."""

    def __init__(self, session: Any) -> None:
        self._session, self.inputs, self.outputs = session, session.inputs, session.outputs
        self._names: list[str] = []
        self._fed: dict[str, Array] = {}
        self._results: Sequence[Array] = ()
        self._run: Callable[[], object] = bool

    def run(self, outputs: list[str], inputs: dict[str, Array]) -> Sequence[Array]:
        fed = self._fed
        if outputs is self._names and len(inputs) == len(fed):
            for name, array in inputs.items():
                fed[name][...] = array
            self._run()
        else:
            self._results = [result.copy() for result in self._session.run(outputs, inputs)]
            self._names, self._fed = outputs, {name: array.copy() for name, array in inputs.items()}
            self._run = self._session.bind(self._fed, dict(zip(outputs, self._results, strict=True)))
        return [result.copy() for result in self._results]

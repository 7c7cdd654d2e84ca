"""Settings of cuDNN that hold only while a learner works. torch has one set of them for the whole process."""

import threading

from relayrl_nets.weights.devices import import_torch


class _Settings:
    """A context manager. Learners on several threads may overlap in it: the last to leave restores the settings."""

    def __init__(self, **wanted: bool) -> None:
        self._wanted, self._before = wanted, dict[str, bool]()
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = _swap(self._wanted)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                _swap(self._before)


def _swap(settings: dict[str, bool]) -> dict[str, bool]:
    # `cudnn.flags` would also reset each setting that it is not given.
    cudnn = import_torch().backends.cudnn
    before = {name: getattr(cudnn, name) for name in settings}
    for name, value in settings.items():
        setattr(cudnn, name, value)
    return before


# With `benchmark`, cuDNN chooses its algorithms by timing them, so two runs may choose differently.
deterministic_cudnn = _Settings(deterministic=True, benchmark=False)
without_cudnn = _Settings(enabled=False)

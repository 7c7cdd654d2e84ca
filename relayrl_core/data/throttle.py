"""Logging for a fault that may come back thousands of times."""

import logging


class ThrottledLog:
    """Logs the `first` few occurrences, and then only the 2nd, 4th, 8th and so on."""

    def __init__(self, level: int = logging.WARNING, first: int = 0) -> None:
        self._level, self._first = level, first
        self.count = 0

    def __call__(self, message: str, *arguments: object) -> None:
        self.count += 1
        if self.count <= self._first or self.count.bit_count() == 1:
            so_far = f" (This has happened {self.count} times.)" if self.count > 1 else ""
            logging.getLogger("relayrl").log(self._level, message + so_far, *arguments)

"""A served agent's last three days, in periods that are longer the further back they reach. It has no clock."""

from relayrl_core.builtin.live.activity.period import Period

_SCALES = ((5, 120), (60, 120), (1800, 144))
"""Each scale's seconds in a period, and its number of periods."""
LONGEST_SECONDS = max(width * length for width, length in _SCALES)


class History:
    def __init__(self) -> None:
        self._scales: list[dict[int, Period]] = [{} for _ in _SCALES]
        """Each scale's periods, by the Unix time at which they begin."""

    def add(self, now: float, latest: Period) -> None:
        for (width, length), periods in zip(_SCALES, self._scales, strict=True):
            if (start := int(now // width) * width) not in periods:
                for begun, period in list(periods.items()):
                    if start - width * length < begun < start:
                        period.trim()
                    else:  # It is too old, or the clock has been set back.
                        del periods[begun]
                periods[start] = Period()
            periods[start].merge(latest)

    def read(self, since: float, now: float, seconds: float) -> tuple[int, dict[int, Period]]:
        """The last `seconds` on the finest scale that has them: its periods' length, and each period by its start.

        No period is missing, from the one that holds the time `since` to the present one.
        """
        scale = next(n for n, (width, length) in enumerate(_SCALES) if width * length >= seconds)
        width, periods = _SCALES[scale][0], self._scales[scale]
        first = max(int((now - seconds) // width) + 1, int(since // width))
        last = int(now // width)
        found = {n * width: periods.get(n * width) or Period() for n in range(min(first, last), last + 1)}
        found[last * width] = Period.joined(
            [found[last * width]]
        )  # A copy, since the present one will change.
        return width, found

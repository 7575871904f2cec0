"""Training throughput, in images a second over all hosts."""

from collections import deque

_WINDOW_STEPS = 20


class Throughput:
    """Times the steps by the intervals between their ends. All times are seconds on one clock."""

    def __init__(self) -> None:
        self._last_time = self._image_count = self._seconds = 0.0
        self._totals_at_last_row = (0.0, 0.0)
        self._recent_totals = deque([(0.0, 0.0)], maxlen=_WINDOW_STEPS + 1)

    def start_timer(self, start_time: float) -> None:
        """Starts the next step at `start_time`, which excludes any evaluation since the last one."""
        self._last_time = start_time

    def add_step(self, image_count: float, end_time: float) -> None:
        """Counts a step with `image_count` images that are not padding."""
        self._image_count += image_count
        self._seconds += end_time - self._last_time
        self._last_time = end_time
        self._recent_totals.append((self._image_count, self._seconds))

    def get_recent_rate(self) -> float:
        """Images a second over the last 20 steps."""
        return self._compute_rate_since(*self._recent_totals[0])

    def take_mean_rate(self) -> float:
        """Images a second since the last call."""
        totals, self._totals_at_last_row = self._totals_at_last_row, (self._image_count, self._seconds)
        return self._compute_rate_since(*totals)

    def _compute_rate_since(self, image_count: float, seconds: float) -> float:
        return (self._image_count - image_count) / (self._seconds - seconds)

"""What can go wrong while a run trains: signals, losses that are not finite, memory, and the other hosts."""

import signal
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax

from jaxdet.errors import UserError
from jaxdet.messages import warn

MOST_SKIPS, SKIP_WINDOW = 10, 100


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after it saved a checkpoint."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.number = number


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collects the first Ctrl-C, and any SIGTERM, in a list. A second Ctrl-C acts at once."""
    received: list[int] = []

    def defer(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with _handle_signals(defer, signal.SIGINT, signal.SIGTERM):
        yield received


@contextmanager
def run_before_termination(action: Callable[[], None]) -> Iterator[None]:
    """On SIGTERM, calls `action` and then passes the signal to the previous handler."""
    previous = signal.getsignal(signal.SIGTERM)

    def terminate(number: int, _: Any) -> None:
        action()
        signal.signal(number, previous or signal.SIG_DFL)
        signal.raise_signal(number)

    with _handle_signals(terminate, signal.SIGTERM):
        yield


@contextmanager
def _handle_signals(handler: Callable[[int, Any], None], *numbers: int) -> Iterator[None]:
    is_main_thread = threading.current_thread() is threading.main_thread()  # no other thread may set a handler
    previous = {number: signal.signal(number, handler) for number in numbers if is_main_thread}
    try:
        yield
    finally:
        for number, previous_handler in previous.items():
            signal.signal(number, previous_handler or signal.SIG_DFL)


class Skips:
    """The recent steps that were skipped because they were not finite."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, Sequence[str]]] = deque(maxlen=MOST_SKIPS)

    def add(self, step: int, images: Sequence[str]) -> None:
        """Warns of one, or raises `UserError` if there have been too many."""
        self._recent.append((step, images))
        if len(self._recent) < MOST_SKIPS or step - self._recent[0][0] >= SKIP_WINDOW:
            warn(f"step {step} is skipped, as its loss or gradient is not finite; its images: {_listed(images)}")
            return
        counts = Counter(name for _, names in self._recent for name in dict.fromkeys(names))
        suspects = _listed([f"{name} ({count})" for name, count in counts.most_common()])
        raise UserError(
            f"the loss or gradient was not finite in {MOST_SKIPS} of the steps {self._recent[0][0]} to {step}. Their "
            f"images, with how many of those steps had each: {suspects}. "
            "If one image is in all of them, check it and its labels; otherwise lower train.learning_rate or set "
            "train.clip_norm. None of those steps changed the weights"
        )


def _listed(names: Sequence[str], most: int = 16) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


@contextmanager
def explained(*, batch_size: int, accumulate: int) -> Iterator[None]:
    """Turns running out of memory, and losing a host, into advice."""
    try:
        yield
    except UserError:
        raise
    except (MemoryError, jax.errors.JaxRuntimeError, ValueError) as error:
        text = str(error).lower()
        if isinstance(error, MemoryError) or "resource_exhausted" in text or "out of memory" in text:
            images = -(-batch_size // (jax.device_count() * accumulate))
            split = f"--config.train.accumulate={min(2 * accumulate, batch_size)} or " if images > 1 else ""
            raise UserError(
                f"out of memory, with {images} image{'s' * (images > 1)} at a time on each device. Add {split}"
                "--config.train.remat=true, which keeps the recipe and resumes this run; or lower --config.image_size"
            ) from error
        if jax.process_count() > 1 and any(word in text for word in ("gloo", "nccl", "unavailable", "deadline")):
            raise UserError(
                "lost contact with another host, which has probably stopped; "
                "run the same command on every host to resume from the last checkpoint"
            ) from error
        raise

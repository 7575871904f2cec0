"""Iterates over a run's batches: with tf.data where the images are on disk and TensorFlow is installed."""

import importlib
import importlib.util
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

import jax

from jaxdet.data.ahead import get_parallel_batch_count, read_ahead
from jaxdet.data.feed.loading import BatchRequest, Loader
from jaxdet.data.feed.staged import Staged
from jaxdet.errors import UserError
from jaxdet.messages import warn

_PIPELINE_MODULE = "jaxdet.data.feed.pipeline"
_STARTUP_BATCHES = 2  # the first, and the one that the trainer transfers to an accelerator during the first step
_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"  # also recorded as a scalar when compilation starts


def stream_batches(
    create_request: Callable[[int], BatchRequest], loader: Loader, start: int, stop: int
) -> Generator[Staged]:
    """Yields the batches of steps `start` to `stop - 1`. Both backends yield identical batches."""

    def load_step(step: int) -> Staged:
        return loader.load_batch(create_request(step))

    use_tf_data = loader.is_on_disk and importlib.util.find_spec("tensorflow") is not None
    if use_tf_data and _PIPELINE_MODULE not in sys.modules:
        # The consumer compiles its step on the first batch, so that batch must not wait for the import.
        with _import_during_compilation():
            yield from map(load_step, range(start, stop)[:_STARTUP_BATCHES])
        start += _STARTUP_BATCHES
    if start >= stop:
        return
    if use_tf_data:
        try:
            pipeline = import_pipeline()
        except UserError as error:
            warn(f"{error}. Pillow reads the images instead, and gives identical batches")
        else:
            yield from pipeline.iterate_dataset(create_request, loader, start, stop)
            return
    thread_count = get_parallel_batch_count()
    yield from read_ahead(load_step, range(start, stop), ahead=thread_count, threads=thread_count)


def import_pipeline() -> ModuleType:
    """Imports `jaxdet.data.feed.pipeline`, and with it TensorFlow."""
    try:
        return importlib.import_module(_PIPELINE_MODULE)
    except Exception as error:  # a broken installation, such as one with a mismatched NumPy, raises many types
        raise UserError(
            f"tf.data needs TensorFlow, which failed to import ({error}); run `pip install tensorflow`"
        ) from error


@contextmanager
def _import_during_compilation() -> Iterator[None]:
    """Imports in a thread once XLA starts to compile. An earlier start would compete with tracing for the GIL."""

    def try_import() -> None:
        with suppress(UserError):  # the consumer's own import reports it
            import_pipeline()

    thread, started = threading.Thread(target=try_import, name="import-tensorflow"), threading.Lock()

    def start_import(event: str, *_: Any, **__: Any) -> None:
        if event == _COMPILE_EVENT and started.acquire(blocking=False):
            thread.start()

    jax.monitoring.register_scalar_listener(start_import)
    try:
        yield
    finally:
        jax.monitoring.unregister_scalar_listener(start_import)

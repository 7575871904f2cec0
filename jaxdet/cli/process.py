"""Settings for the whole process. Commands may make them; an import must not."""

from jaxdet.cli.compilation_cache import cache_compilations


def tune_process() -> None:
    """Sets the allocator and a persistent compilation cache. Call it before JAX computes anything."""
    from jaxdet.heap import keep_freed_memory
    from jaxdet.storage import select_bucket_client

    select_bucket_client()  # JAX's own cache may be in a bucket
    keep_freed_memory()
    cache_compilations()

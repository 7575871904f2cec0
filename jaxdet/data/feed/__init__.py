"""From a table to training batches, on the host.

`plan` samples each step's rows, `staging` adds their targets, and `streaming` adds their pixels: with the tf.data graph
of `pipeline` for data on disk, and otherwise with `loading` alone.
"""

from jaxdet.data.feed.staged import Staged
from jaxdet.data.feed.staging import Feed

__all__ = ["Feed", "Staged"]

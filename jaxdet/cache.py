"""Where jaxdet keeps what it can fetch or compute again."""

import os
from pathlib import Path

import platformdirs

_DATASET_COPIES = ("zips", "buckets", "images", "embedded")  # as large as the datasets, and read in every epoch


def cache_folder(name: str) -> Path:
    """The folder `name` under `$JAXDET_CACHE`, or under the user's cache folder. Creates it.

    Copies of datasets go under `$JAXDET_DATA_CACHE` instead, if that is set.
    """
    data_root = os.environ.get("JAXDET_DATA_CACHE") if name in _DATASET_COPIES else None
    folder = Path(data_root or os.environ.get("JAXDET_CACHE") or platformdirs.user_cache_dir("jaxdet")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder

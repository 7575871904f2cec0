"""Data sets: from users' files to a `Table`. Importing this package loads neither TensorFlow nor Flax."""

from jaxdet.data.checks import training_tables
from jaxdet.data.dataset import Dataset, open_dataset
from jaxdet.data.downloading import download_coco
from jaxdet.data.images import list_images, read_image
from jaxdet.data.reading.formats.tfds import prepare_tfds
from jaxdet.data.table import Table, fingerprint
from jaxdet.data.tf_dataset import create_tf_dataset

__all__ = [
    "Dataset",
    "Table",
    "create_tf_dataset",
    "download_coco",
    "fingerprint",
    "list_images",
    "open_dataset",
    "prepare_tfds",
    "read_image",
    "training_tables",
]

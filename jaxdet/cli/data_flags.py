"""The flags that say which data to read, shared by the commands."""

import argparse
import csv
from typing import Any

_OPTIONS = ("images", "data_dir", "classes", "rename", "skip_broken", "trust_size")


class _AppendIfRepeated(argparse.Action):
    """Stores one value as it is, and several as a list."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        earlier = getattr(namespace, self.dest)
        earlier = [earlier] if isinstance(earlier, str) else earlier
        setattr(namespace, self.dest, values if earlier is None else [*earlier, values])


def add_data_flags(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    """Adds `--data` and the flags that go with it."""
    add = parser.add_argument_group("data").add_argument
    add(
        "--data",
        action=_AppendIfRepeated,
        required=required,
        help="a dataset's directory, zip, annotation file or data.yaml; or tfds:coco/2017. Repeat it to combine them",
    )
    add("--images", metavar="DIR", help="the images' folder, if they lie elsewhere")
    add("--data_dir", metavar="DIR", help="where TFDS keeps its data sets")
    add("--classes", type=split_names, metavar="A,B", help="keep only these classes; applies after --rename")
    add("--rename", type=_renames, metavar="OLD=NEW,...", help="rename classes; those given one name are merged")
    add("--skip_broken", action="store_true", help="leave out images that are missing or unreadable")
    add(
        "--trust_size",
        choices=("image", "labels"),
        help="where the labels declare another size than the image has: which one the boxes were drawn on",
    )


def data_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of `open_dataset`, other than `data`."""
    return {name: getattr(args, name) for name in _OPTIONS}


def split_names(text: str) -> list[str]:
    """Names between commas. One that has a comma in it goes in double quotes."""
    return [
        name.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row if name.strip()
    ]


def _renames(text: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in split_names(text)]
    if not all(old.strip() and new.strip() for old, _, new in pairs):
        raise argparse.ArgumentTypeError(f"write OLD=NEW pairs between commas, not {text!r}")
    return {old.strip(): new.strip() for old, _, new in pairs}

"""Write a split of any data set as COCO JSON, as training sees it: boxes are clipped, and empty ones left out.

example:
  jaxdet convert --data=export.zip --split=train --output=train.json
"""

import argparse

from jaxdet.cli.data_flags import add_data_flags, data_options
from jaxdet.messages import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--split", default="all", help="such as train or val; a data set with one split needs none")
    add("--output", metavar="FILE.json", required=True, help="the file to write")
    add("--seed", type=int, default=0, help="picks train and val where the data set has no validation split")
    add_data_flags(parser, required=True)


def run(args: argparse.Namespace) -> None:
    import msgspec

    from jaxdet.data import open_dataset
    from jaxdet.data.checks import box_problems, split_as_trained
    from jaxdet.data.coco_writing import is_converted_file, to_coco
    from jaxdet.data.dataset import list_sources
    from jaxdet.data.problems import report
    from jaxdet.outputs.opening import expand_output_path, open_output_file

    dataset = open_dataset(args.data, **data_options(args))
    path, inputs = expand_output_path(args.output), [*list_sources(args.data), *dataset.label_paths]
    with open_output_file(path, "convert", is_own_output=is_converted_file, inputs=inputs) as output:
        output.check_replaceable([path.name])
        table = split_as_trained(dataset, args.split, args.seed)
        report(box_problems(table))
        content = to_coco(table)
        output.write_bytes(path.name, msgspec.json.encode(content))
        output.commit()
    say(f"Wrote {len(table):,} images and {len(content.get('annotations', ())):,} objects to {path}")

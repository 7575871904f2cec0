"""Find every problem in a data set, count its classes, and draw samples as training would see them.

It exits with status 1 if it finds an error, and 0 if it finds only warnings.

example:
  jaxdet check --data=cells/ --output=checked/
"""

import argparse
import json
from typing import TYPE_CHECKING

from jaxdet.cli.data_flags import add_data_flags, data_options
from jaxdet.errors import UserError
from jaxdet.messages import say

if TYPE_CHECKING:
    from etils import epath

_MOST_PRINTED = 50
_PROBLEMS, _COUNTS, _SAMPLES = "problems.txt", "counts.json", "samples.jpg"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", metavar="DIR", required=True, help="for problems.txt, counts.json and samples.jpg")
    add(
        "--config",
        default="retinanet:small",
        help="gives the augmentation and the seed, and says if masks are needed (default: %(default)s)",
    )
    parser.set_defaults(overrides={})
    add_data_flags(parser, required=True)


def run(args: argparse.Namespace) -> None:
    from jaxdet import detectors
    from jaxdet.config import load_config
    from jaxdet.data import open_dataset
    from jaxdet.data.dataset import list_sources
    from jaxdet.data.problems import listing
    from jaxdet.data.survey import counts_text, survey
    from jaxdet.inference.drawing import jpeg_bytes
    from jaxdet.inference.samples import sample_sheet
    from jaxdet.outputs import open_output_directory
    from jaxdet.training.recipe import check_fields

    config = load_config(args.config, args.overrides)
    check_fields(config)
    dataset = open_dataset(args.data, **data_options(args))
    masks = detectors.build(config, num_classes=1).mask_side > 0
    inputs = [*list_sources(args.data), *dataset.label_paths]
    with open_output_directory(args.output, "check", is_own_output=_is_check_output, inputs=inputs) as output:
        output.check_replaceable([_PROBLEMS, _COUNTS, _SAMPLES])
        found = survey(dataset, config, masks=masks)
        errors = sum(problem.severity != "warning" for problem in found.problems)
        lines = [f"{'warning' if own.severity == 'warning' else 'error'}: {own}" for own in found.problems]
        say(counts_text(found.counts))
        if lines:
            say(listing(lines, _MOST_PRINTED, "\n"))
        output.write_text(_PROBLEMS, "".join(f"{line}\n" for line in lines))
        output.write_text(_COUNTS, json.dumps(found.counts, indent=2, ensure_ascii=False))
        if found.train is not None and len(found.train):
            output.write_bytes(_SAMPLES, jpeg_bytes(sample_sheet(found.train, config), quality=90))
        output.commit(obsolete=[_SAMPLES])
    summary = f"errors: {errors:,}; warnings: {len(lines) - errors:,}; see {output.directory}"
    if errors:
        skippable = any(problem.severity == "broken" for problem in found.problems)
        raise UserError(summary + (". --skip_broken leaves out missing and unreadable images" if skippable else ""))
    say(f"Ready to train; {summary}")


def _is_check_output(path: "epath.Path") -> bool:
    """Whether `path` lies beside a `counts.json` that has this command's counts for each split."""
    from jaxdet.outputs.recognition import read_json_object

    splits = read_json_object(path.parent / _COUNTS).values()
    return bool(splits) and all(isinstance(counts, dict) and "backgrounds" in counts for counts in splits)

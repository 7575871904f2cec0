"""Trains or fine-tunes a detector. Run the same command again to resume.

examples:
  jaxdet train --config=retinanet                       a reduced model, on generated shapes
  jaxdet train --config=retinanet:small --data=cells/ --config.train.epochs=20
  jaxdet train --init=runs/cells --data=more_cells/ --workdir=runs/more
  jaxdet train --config=ssd --data=VOC2007/ --data=VOC2012/ --train_split=trainval

Any field of the config is set with --config.FIELD=VALUE, such as --config.train.batch_size=8.
"""

import argparse
import atexit

from jaxdet.cli.data_flags import add_data_flags, data_options
from jaxdet.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's flags."""
    parser.add_argument("--config", help="a config's name or file, with an optional :variant; see `jaxdet models`")
    parser.add_argument("--workdir", metavar="DIR", help="the run's folder (default: one under runs/)")
    parser.add_argument("--init", metavar="MODEL", help="start from this model; alone, it implies FAMILY:small")
    parser.set_defaults(overrides={})
    parser.add_argument("--train_split", metavar="NAME", help="the split to train on, such as trainval or train+val")
    parser.add_argument("--val_split", metavar="NAME", help="the split that is scored, and that picks the best weights")
    add_data_flags(parser)

    add = parser.add_argument_group("several hosts").add_argument
    add("--distributed", action="store_true", help="join the hosts of a TPU pod, or of a Slurm or Open MPI job")
    add("--coordinator", metavar="HOST:PORT", help="anywhere else: the address of process 0")
    add("--processes", type=int, metavar="N", help="with --coordinator: how many there are")
    add("--process_id", type=int, metavar="I", help="with --coordinator: which this is, from 0")


def run(args: argparse.Namespace) -> int:
    """Trains, and returns the exit status."""
    cluster = (args.coordinator, args.processes, args.process_id)
    if cluster != (None, None, None) and not args.distributed:
        raise UserError("--coordinator, --processes and --process_id need --distributed")

    from jaxdet.training import hosts
    from jaxdet.training.faults import Interrupted
    from jaxdet.training.run import train

    if args.distributed:
        hosts.join(*cluster)
    options = {
        name: getattr(args, name) for name in ("data", "workdir", "init", "overrides", "train_split", "val_split")
    }
    try:
        train(args.config, **options, **data_options(args))
    except Interrupted as stop:
        return 128 + stop.number
    except BaseException as error:
        if args.distributed:
            # Before JAX's own exit handler, which would wait minutes for hosts that are waiting for this one.
            atexit.register(hosts.leave, 130 if isinstance(error, KeyboardInterrupt) else 1)
        raise
    return 0

"""The `jaxdet` command.

Each subcommand is a module with a docstring for `--help`, `add_arguments(parser)` and `run(args)`. Heavy imports
go inside `run`, so that help and flag errors come at once.
"""

import argparse
import atexit
import gc
import importlib
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from jaxdet import __version__
from jaxdet.cli.process import tune_process
from jaxdet.errors import UserError

COMMANDS = {
    "train": "train or fine-tune a detector",
    "evaluate": "score a model, or a file of detections",
    "predict": "detect objects in images",
    "track": "track objects through a video, and count them",
    "export": "write a model as StableHLO, SavedModel or ONNX",
    "check": "find the problems in a data set",
    "convert": "write a split as COCO JSON",
    "import_weights": "turn another library's weights into a model folder",
    "models": "list the configs and the published weights",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see `{self.prog} --help`")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # class names may be in any script, and the locale's not
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _run(argv: list[str]) -> int:
    listing = "commands:\n" + "\n".join(f"  {name:16}{summary}" for name, summary in COMMANDS.items())
    parser = _Parser("jaxdet", epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="`jaxdet COMMAND --help` has its flags")
    name = parser.parse_args(argv[:1] or ["--help"]).command

    command = importlib.import_module(f"jaxdet.cli.{name}")
    parser = _Parser(
        f"jaxdet {name}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.add_arguments(parser)
    # A command takes `--config.x.y=V` by calling `parser.set_defaults(overrides={})`.
    fields = [flag for flag in argv[1:] if flag.startswith("--config.") and parser.get_default("overrides") == {}]
    parser.set_defaults(overrides=dict(map(_override, fields)))
    args = parser.parse_intermixed_args([flag for flag in argv[1:] if flag not in fields])
    if name in ("train", "predict", "track") or (name == "evaluate" and args.model):  # scoring a file needs no JAX
        _collect_garbage_seldom()
        tune_process()
    return command.run(args) or 0


def _collect_garbage_seldom() -> None:
    """Importing and tracing make a million objects that stay. Going over them all is a sixth of a short command."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)


def _override(flag: str) -> tuple[str, str]:
    field, equals, value = flag.removeprefix("--config.").partition("=")
    if not equals:
        raise UserError(f"{flag} has no value; write {flag}=VALUE")
    return field, value

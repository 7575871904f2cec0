"""Prediction over files and folders, to pictures and `predictions.json`."""

import json
import os
import re
from collections import Counter, deque
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from etils import epath
from PIL import Image
from tqdm.auto import tqdm

from jaxdet.data.ahead import read_ahead
from jaxdet.data.images import list_images, read_image
from jaxdet.data.problems import listing, naming
from jaxdet.errors import UserError
from jaxdet.inference.drawing import jpeg_bytes, legend
from jaxdet.inference.found import Found
from jaxdet.inference.predictor import Predictor
from jaxdet.inference.tiles import OVERLAP, check_tile_proposals, check_tiling, detect_in_tiles, tile_grid
from jaxdet.outputs import OutputTransaction, open_output_directory
from jaxdet.outputs.recognition import matches_header

_PREDICTIONS, _PARTIAL_PREDICTIONS, _LEGEND = "predictions.json", "predictions.partial.json", "detections.legend.txt"
_PICTURE_ENDING = ".detections.jpg"  # nobody's own photo ends so, which lets the output folder be an input too
_LONGEST_STEM = 200  # bytes; file systems allow 255
_LONGEST_JPEG_SIDE = 65_500
_THREADS = min(os.cpu_count() or 1, 8)
_MOST_NAMES = 100


@dataclass
class Summary:
    """How a prediction over files went."""

    images: int = 0
    counts: Counter[str] = field(default_factory=Counter)  # detections by class
    limited: list[Path] = field(default_factory=list)  # where the model's limit on detections may have left some out
    failed: list[str] = field(default_factory=list)  # a message for each file that was left out
    path: epath.Path | None = None  # of the JSON file that was written; None if no image could be read


def find_inputs(paths: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """The given files, and the images under the given folders other than pictures of detections. Each comes once."""
    paths = list(map(os.path.expanduser, paths))
    given = set(map(Path, paths))
    files = [file for file in list_images(paths) if file in given or not file.name.endswith(_PICTURE_ENDING)]
    if not files:
        raise UserError(f"no images in {listing(map(os.fspath, paths))}")
    return list({os.path.abspath(file): file for file in files}.values())


def predict_files(
    predictor: Predictor,
    files: Sequence[Path],
    output: str | os.PathLike[str],
    *,
    threshold: float | None = None,
    classes: Collection[str] | None = None,
    tile: int | None = None,
    overlap: float = OVERLAP,
    batch_size: int | None = None,
    pictures: bool = True,
    attention: bool = False,
) -> Summary:
    """Writes `predictions.json`, and a picture for each file, in the directory `output`. Goes on past a broken file.

    An interrupted run, or one with broken files that would replace a complete result, writes
    `predictions.partial.json` instead.
    """
    check_classes(classes, predictor.class_names)
    if tile is not None:
        check_tiling(tile, overlap)
        check_tile_proposals(predictor)
    if predictor.model.proposals:
        predictor.model.proposals.check()
    summary = Summary()
    started: deque[Path] = deque()

    def read(file: Path) -> Any:
        try:
            if tile is None:
                return predictor.proposed(file)
            pixels = read_image(file, value_range=predictor.model.resize.value_range)
            with naming(file):
                tile_grid(*pixels.shape[:2], tile=tile, overlap=overlap)
            return pixels
        except UserError as error:
            return str(error)

    def readable() -> Iterator[Any]:
        for file, pixels in zip(files, read_ahead(read, files, ahead=_THREADS, threads=_THREADS), strict=True):
            if isinstance(pixels, str):
                summary.failed.append(pixels)
            else:
                started.append(file)
                yield pixels

    def finish(result: tuple[Path, Found]) -> tuple[Path, bool, dict[str, Any]]:
        file, found = result
        found = found if classes is None else found.take([name in classes for name in found.names])
        if pictures:
            transaction.write_bytes(names[file], _encode_picture(found.draw_attention() if attention else found.draw()))
        return file, found.overflow, _record(file, found, names.get(file))

    options: dict[str, Any] = {"threshold": threshold, "batch_size": batch_size}
    if tile is None:
        detected = predictor.stream(readable(), **options)
    else:
        detected = (detect_in_tiles(predictor, pixels, tile=tile, overlap=overlap, **options) for pixels in readable())
    finished = read_ahead(finish, ((started.popleft(), found) for found in detected), ahead=_THREADS, threads=_THREADS)

    def records() -> Generator[dict[str, Any]]:
        with closing(finished), tqdm(total=len(files), unit="image", disable=None, leave=False) as progress:
            for file, limited, record in finished:
                summary.images += 1
                summary.counts.update(record["names"])
                summary.limited += [file] * limited
                progress.update(summary.images + len(summary.failed) - progress.n)
                yield record

    with open_output_directory(output, "predict", is_own_output=_is_prediction_output, inputs=files) as transaction:
        names = dict(zip(files, _picture_names(files, Path(transaction.directory)), strict=True)) if pictures else {}
        transaction.check_replaceable([_PREDICTIONS, *names.values()])
        picture_names = list(names.values())
        if pictures and (numbered := legend(predictor.class_names)):
            transaction.write_text(_LEGEND, numbered)
            picture_names.append(_LEGEND)
        try:
            with closing(records()) as stream:
                _write_list(transaction.get_staging_path(_PREDICTIONS), stream)
        except BaseException as error:
            if summary.images and not isinstance(error, OSError):  # after a failed write, a file may be truncated
                _commit_partial(transaction, picture_names)
            raise
        if summary.images and summary.failed and transaction.has_complete_output(_PREDICTIONS):
            _commit_partial(transaction, picture_names)
            summary.path = transaction.directory / _PARTIAL_PREDICTIONS
        elif summary.images or not summary.failed:
            transaction.commit(obsolete=[_PARTIAL_PREDICTIONS], complete=not summary.failed)
            summary.path = transaction.directory / _PREDICTIONS
    return summary


def _is_prediction_output(path: epath.Path) -> bool:
    if path.name in (_PREDICTIONS, _PARTIAL_PREDICTIONS):
        return matches_header(path, rb'\[\r?\n(\]|\{"image": )')
    return path.is_file()  # the names of the pictures and the legend are specific to this command


def _commit_partial(transaction: OutputTransaction, picture_names: Sequence[str]) -> None:
    """Publishes an incomplete result as `predictions.partial.json`, without its pictures if there is an earlier one."""
    renames: dict[str, str | None] = {_PREDICTIONS: _PARTIAL_PREDICTIONS}
    if (transaction.directory / _PREDICTIONS).exists():
        renames = dict.fromkeys([_PREDICTIONS, *picture_names])
        with (
            transaction.get_staging_path(_PREDICTIONS).open() as source,
            transaction.get_staging_path(_PARTIAL_PREDICTIONS).open("w") as target,
        ):
            target.writelines(re.sub(r'"picture": ".*"\}', '"picture": null}', line) for line in source)
    transaction.commit(renames=renames, complete=False)


def check_classes(classes: Collection[str] | None, known: Sequence[str]) -> None:
    """Refuses a choice of classes that is empty, or that has one which is not `known`."""
    unknown = [repr(name) for name in classes or () if name not in known]
    if unknown or (classes is not None and not classes):
        fault = f"the model has no class {listing(unknown)}" if unknown else "no class was chosen"
        raise UserError(f"{fault}; its classes are {listing(known, _MOST_NAMES)}")


def _picture_names(files: Sequence[Path], output: Path) -> Iterator[str]:
    """A name for each file's picture that is no other picture's and no input's, even where letter case is ignored."""
    real = (path for file in files for path in (file.parent.resolve() / file.name, file.resolve()))
    folder = output.resolve()
    taken = {path.name.casefold() for path in real if path.parent == folder}
    tried: Counter[str] = Counter()
    for file in files:
        stem = os.fsencode(file.stem)[:_LONGEST_STEM].decode(errors="ignore")
        name = stem + _PICTURE_ENDING
        while name.casefold() in taken:
            tried[stem] += 1
            name = f"{stem}-{tried[stem] + 1}{_PICTURE_ENDING}"
        taken.add(name.casefold())
        yield name


def _encode_picture(picture: Image.Image) -> bytes:
    picture.thumbnail((_LONGEST_JPEG_SIDE, _LONGEST_JPEG_SIDE))
    return jpeg_bytes(picture)


def _record(file: Path, found: Found, picture: str | None) -> dict[str, Any]:
    coordinates = {"boxes": found.boxes, "keypoints": found.keypoints, "quads": found.quads}
    return {
        "image": str(file),
        **{name: own.astype(float).round(3).tolist() for name, own in coordinates.items() if own is not None},
        "scores": found.scores.tolist(),
        "names": found.names,
        **({} if found.masks is None else {"masks": found.masks.rle()}),
        "overflow": found.overflow,
        "picture": picture,
    }


def _write_list(path: Path, records: Iterable[dict[str, Any]]) -> None:
    """Writes a JSON list with one record on each line. It is valid even if `records` raises."""
    with path.open("w", encoding="ascii") as file:
        file.write("[")
        try:
            for index, record in enumerate(records):
                file.write(("," if index else "") + "\n" + json.dumps(record))
        finally:
            file.write("\n]\n")

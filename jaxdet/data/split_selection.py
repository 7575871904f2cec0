"""Selects the splits that a run trains and validates on."""

from dataclasses import dataclass

from jaxdet.data.dataset import Dataset
from jaxdet.data.problems import listing
from jaxdet.data.reading.labels import NO_SPLIT, split_role
from jaxdet.errors import UserError


@dataclass(frozen=True)
class SplitSelection:
    """The splits of a run, by the dataset's own names."""

    train: tuple[str, ...]  # concatenated
    val: str | None = None  # with None, the validation images come from `train`
    scores_training_images: bool = False  # if `val` is None: score all of `train`, and hold nothing out
    selects_best: bool = True  # False where `val` is a test split, which must not choose the checkpoint

    @property
    def holds_out(self) -> bool:
        """Whether a seeded fraction of `train` becomes the validation split."""
        return self.val is None and not self.scores_training_images

    @property
    def names(self) -> tuple[str, ...]:
        """Every split that the run reads."""
        return self.train if self.val is None else (*self.train, self.val)


def select_splits(
    dataset: Dataset, *, validate_on: str = "val", train_split: str = "", val_split: str = ""
) -> SplitSelection:
    """Applies the `config.train` settings of the same names to `dataset`."""
    train = _find_named_splits(dataset, train_split, "train_split") if train_split else ()
    if val_split:
        val, *others = _find_named_splits(dataset, val_split, "val_split")
        if others:
            raise UserError(f"val_split is {val_split!r}; it must name one split of {listing(dataset.splits, 20)}")
        if not train and validate_on == "test" and split_role(val) == "test":
            train = _find_trainval(dataset)
        train = train or (training_splits(dataset)[0],)
        if train == (val,):
            return SplitSelection(train, scores_training_images=True)
        return SplitSelection(train, val)
    if validate_on == "train":
        return SplitSelection(train or (training_splits(dataset)[0],), scores_training_images=True)

    includes_val = any(split_role(name) in ("val", "trainval") for name in train)
    uses_all_images = includes_val or validate_on == "test"
    test = _find_labeled_test_split(dataset, train) if uses_all_images else None
    if not train:
        uses_trainval = uses_all_images and (test or dataset.find("trainval"))
        train = (_find_trainval(dataset) if uses_trainval else ()) or (training_splits(dataset)[0],)
    if test:
        return SplitSelection(train, test, selects_best=False)
    if not any(split_role(name) in ("val", "trainval") for name in train) and (name := dataset.find("val")):
        return SplitSelection(train, name)
    return SplitSelection(train, scores_training_images=uses_all_images and train != (NO_SPLIT,))


def trainable_split(dataset: Dataset) -> str | None:
    """The split to train on by default, if there is one."""
    if len(dataset.splits) == 1:
        return dataset.splits[0]
    return dataset.find("train") or dataset.find("trainval") or dataset.find(NO_SPLIT)


def training_splits(dataset: Dataset) -> list[str]:
    """The default split to train on, and the validation split if there is one."""
    train, val = trainable_split(dataset), dataset.find("val")
    if train is None:
        raise UserError(
            f"{dataset.name} has no training split, only {listing(dataset.splits)}; choose one with --train_split"
        )
    return [train] if val in (None, train) or split_role(train) == "trainval" else [train, val]


def _find_named_splits(dataset: Dataset, text: str, setting: str) -> tuple[str, ...]:
    splits: list[str] = []
    for name in map(str.strip, text.split("+")):
        if split := dataset.find(name):
            splits.append(split)
        elif name == "trainval" and dataset.find("train") and dataset.find("val"):
            splits += _find_trainval(dataset)
        else:
            raise UserError(f"{setting}: {dataset.name} has no split {name!r}; it has {listing(dataset.splits, 20)}")
    return tuple(dict.fromkeys(splits))


def _find_trainval(dataset: Dataset) -> tuple[str, ...]:
    if trainval := dataset.find("trainval"):
        return (trainval,)
    return tuple(filter(None, (dataset.find("train") or dataset.find(NO_SPLIT), dataset.find("val"))))


def _find_labeled_test_split(dataset: Dataset, train: tuple[str, ...]) -> str | None:
    test = dataset.find("test")
    if test is None or test in train or len(dataset.splits) == 1:
        return None
    return test if len(dataset.inspect(test)[0].boxes) else None

"""Ends a run with a phase in which flips are the only augmentation: `train.unaugmented_fraction`."""

from collections.abc import Generator

from ml_collections import ConfigDict

from jaxdet.config import load_config
from jaxdet.data.augment import Augmentation
from jaxdet.data.feed import Feed, Staged
from jaxdet.data.feed.construction import create_feed
from jaxdet.training.inputs import Data
from jaxdet.training.recipe import Recipe

_STOPPED_FIELDS = ("scale", "crop", "colour", "mosaic", "ssd_crop", "sizes")


class PhasedFeed:
    """The batches of `first` before `switch_step`, and those of `second` from there on."""

    def __init__(self, first: Feed, second: Feed, switch_step: int) -> None:
        self._first, self._second, self._switch_step = first, second, switch_step
        self.steps_per_epoch = first.steps_per_epoch

    def batches(self, start: int, stop: int) -> Generator[Staged]:
        """As `Feed.batches`."""
        yield from self._first.batches(start, min(stop, self._switch_step))
        yield from self._second.batches(max(start, self._switch_step), stop)


def create_training_feed(config: ConfigDict, data: Data, recipe: Recipe) -> Feed | PhasedFeed:
    """`data.feed`, followed by a feed without augmentation if the recipe has that phase."""
    if recipe.augmented_steps == recipe.steps:
        return data.feed
    final_config = load_config(config, {f"augment.{field}": getattr(Augmentation, field) for field in _STOPPED_FIELDS})
    return PhasedFeed(
        data.feed, create_feed(final_config, data.train, data.rule, data.proposals), recipe.augmented_steps
    )

"""Scoring the weights during a run, and writing the best of them with their report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from etils import epath

from jaxdet import evaluation
from jaxdet.evaluation.outputs import publish_results
from jaxdet.evaluation.summary import headline
from jaxdet.inference import Model, Predictor, save_model
from jaxdet.inference.card import Training
from jaxdet.outputs import open_output_directory
from jaxdet.training import hosts
from jaxdet.training.files import writing
from jaxdet.training.inputs import Data
from jaxdet.training.progress import Row

_PROTOCOLS = {"VOC_AP": "voc", "F": "icdar"}  # the scores that the default may lack

_Scored = tuple[Model, evaluation.Results, dict[str, Any]]


class Validator:
    """Each host detects in its share of the images, and the lead scores them all. Every host calls every method."""

    def __init__(self, model: Model, data: Data, folder: epath.Path) -> None:
        self._model, self._data, self._table, self._folder = model, data, data.val, folder
        self.selects_best = data.selects_best
        self._predictor: Predictor | None = None
        self._latest: _Scored | None = None
        self._best: _Scored | None = None

    def score(self, variables: Any) -> dict[str, Any]:
        """The scores of these weights, as in `metrics.json`."""
        model = replace(self._model, variables=variables)
        self._predictor = self._predictor.with_variables(variables) if self._predictor else Predictor(model)
        rows = np.array_split(np.arange(len(self._table)), jax.process_count())[jax.process_index()]
        share = hosts.together(
            lambda: evaluation.detect_table(self._predictor, self._table, rows=rows, progress=hosts.is_lead())
        )
        results = evaluation.Results.concatenate(hosts.gather(share))
        protocol = _PROTOCOLS.get(model.metric)
        scores = hosts.on_lead(lambda: evaluation.score(results, self._table, metric=protocol, threshold="best"))
        self._latest = model, results, scores
        return scores

    def keep_latest(self) -> None:
        """Saves the weights last scored as the run's model, with the threshold that gives them the best F1."""
        assert self._latest is not None
        model, results, scores = self._latest
        model = replace(model, threshold=evaluation.threshold_in(scores["best_F1"]))
        origin = Training(self._data.name, self._data.train, self._table, headline(scores), scores["per_class"])
        with writing(self._folder / "model"):
            hosts.on_lead(lambda: save_model(model, self._folder / "model", origin))
        self._best = model, results, scores

    @property
    def has_best(self) -> bool:
        """Whether `keep_latest` has been called."""
        return self._best is not None

    def finish(self, history: Sequence[Row]) -> tuple[dict[str, Any], Predictor]:
        """Writes the report on the run's model. Returns its scores, and a predictor for it."""
        assert self._best is not None
        model, results, scores = self._best

        def write_report() -> None:
            # The run checked the directory's contents when it took the lock.
            with open_output_directory(self._folder, "train", is_own_output=lambda _: True, is_locked=True) as output:
                publish_results(output, results, self._table, scores, history=list(history), title=self._folder.name)

        with writing(self._folder):
            hosts.on_lead(write_report)
        return scores, Predictor(model)

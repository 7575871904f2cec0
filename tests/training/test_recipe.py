import math

import numpy as np
import pytest

from jaxdet.config import base_config, load_config
from jaxdet.errors import UserError
from jaxdet.training.optimizer import Schedule
from jaxdet.training.progress import Progress
from jaxdet.training.recipe import Recipe


def recipe(steps_per_epoch=7500, **fields):
    config = base_config()
    config.model = {}
    config = load_config(config, {f"train.{name}": value for name, value in fields.items()})
    return Recipe.from_config(config, steps_per_epoch=steps_per_epoch)


def test_the_defaults_are_the_published_90k_schedule():
    rate = Schedule.from_recipe(recipe()).compute_learning_rate
    steps = np.array([0, 250, 500, 59_999, 60_001, 79_999, 80_001])
    np.testing.assert_allclose(rate(steps), [0.01 / 501, 0.01 * 251 / 501, 0.01, 0.01, 1e-3, 1e-3, 1e-4], rtol=1e-5)


def test_the_cosine_halves_midway_and_ends_near_zero():
    rate = Schedule.from_recipe(recipe(schedule="cosine", steps=1000, warmup_steps=0)).compute_learning_rate
    np.testing.assert_allclose(rate(np.array([0, 500, 999])), [0.01, 0.005, 0], atol=1e-7)


@pytest.mark.parametrize(("optimizer", "rate"), [("sgd", 0.04), ("adamw", 0.02)])
def test_the_rate_and_warm_up_follow_the_batch_size(optimizer, rate):
    made = recipe(batch_size=64, optimizer=optimizer)
    assert math.isclose(made.peak_rate, rate)
    assert made.warmup_steps == 125


def test_a_small_data_set_gets_the_floor_in_images_unless_the_steps_are_given():
    changes = [{}, {"steps_per_epoch": 50}, {"batch_size": 32}, {"steps": 7}]
    made = [recipe(**{"steps_per_epoch": 10, "epochs": 12, "min_steps": 400} | change) for change in changes]
    assert [each.steps for each in made] == [400, 600, 200, 7]


def test_a_short_run_is_not_all_warm_up_or_evaluation():
    made = recipe(steps=40, steps_per_epoch=16)
    assert (made.steps, made.warmup_steps, made.evaluation_steps) == (40, 10, {20, 40})
    assert recipe(steps=1).evaluation_steps == {1}
    assert recipe(epochs=1e-9).steps == 1


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("batch_size", 0),
        ("epochs", -1),
        ("epochs", 1e12),
        ("steps", 0),
        ("min_steps", -1),
        ("optimizer", "adam"),
        ("learning_rate", 0),
        ("base_batch_size", 0),
        ("backbone_rate", -0.1),
        ("momentum", 1),
        ("weight_decay", -1),
        ("schedule", "linear"),
        ("drops", (60_000, 80_000)),
        ("warmup_steps", -1),
        ("clip_norm", 0),
        ("average_decay", 1),
        ("precision", "float16"),
        ("accumulate", 17),
        ("log_every", 0),
        ("checkpoint_every", 0),
        ("checkpoint_minutes", 0),
        ("evaluations", 0),
        ("metric", "mAP"),
        ("patience", 0),
    ],
)
def test_a_senseless_field_is_named(field, value):
    with pytest.raises(UserError, match=rf"train\.{field} is "):
        recipe(**{field: value})


def test_the_later_of_equal_scores_is_best_but_is_no_gain():
    progress, seen = Progress(), []
    for progress.step, score in enumerate([0.0, 0.0, 0.5, 0.4, 0.5, 0.6], 1):
        progress.add_score(score)
        seen.append((progress.best_step, progress.since_gain))
    assert seen == [(1, 0), (2, 1), (3, 0), (3, 1), (5, 2), (6, 0)]

import pickle
import threading
from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

from jaxdet.errors import UserError
from jaxdet.platforms import lowered_for
from jaxdet.training.devices import MappedStep, split
from jaxdet.training.optimizer import Schedule
from jaxdet.training.state import State
from jaxdet.training.step import Share, gradients, train_step
from tests.training import steps, tiny
from tests.training.processes import PATIENCE, free_address, started

BATCH = tiny.batch_of(tiny.examples(6))
MODELS = ["tiny", pytest.param("retinanet", marks=pytest.mark.full)]


def one_device(module, recipe):
    return MappedStep(module, recipe, jax.devices()[:1])


@cache
def on_one_device(name):
    return steps.trained(name, one_device)


def assert_agree(found, wanted):
    distances = steps.distances(found, wanted)
    print(distances)
    # Weights that barely moved would agree whatever the steps did, so their change is compared too.
    assert distances.pop("change") < 0.05
    assert max(distances.values()) < 1e-4
    assert all(np.any(leaf) for leaf in jax.tree.leaves(wanted["gradients"]))


@pytest.mark.parametrize("optimizer", [pytest.param("sgd", marks=pytest.mark.slow), "adamw"])
def test_steps_equal_a_plain_optax_loop(optimizer, lowering_target):
    fields = {"optimizer": optimizer, "weight_decay": 0.1, "clip_norm": 2.0, "backbone_rate": 0.25, "momentum": 0.8}
    _, module, recipe, state = steps.pieces(overrides={f"train.{name}": value for name, value in fields.items()})
    variables, plain = state.model_variables(), module.clone(axis_name=None)

    def group(share):
        def rate(count):
            return share * Schedule.from_recipe(recipe).compute_learning_rate(count)

        kernels = partial(jax.tree.map, lambda x: x.ndim > 1)
        if optimizer == "adamw":
            return optax.adamw(rate, b1=0.8, weight_decay=0.1, mask=kernels)
        return optax.chain(optax.add_decayed_weights(0.1, kernels), optax.sgd(rate, 0.8))

    groups = {"backbone": "backbone", "classes": "head", "boxes": "head"}
    theirs = optax.chain(
        optax.clip_by_global_norm(2), optax.partition({"backbone": group(0.25), "head": group(1)}, groups)
    )
    params, stats = dict(variables["params"]), {"batch_stats": variables["batch_stats"]}
    stem = {"stem": params.pop("stem")}

    @jax.jit
    def plain_step(params, stats, moments):
        def loss(params):
            terms, new = plain.apply({"params": params | stem, **stats}, BATCH, method="loss", mutable=True)
            return sum(total / count for total, count in terms.values()), {"batch_stats": new["batch_stats"]}

        grads, stats = jax.grad(loss, has_aux=True)(params)
        updates, moments = theirs.update(grads, moments, params)
        return optax.apply_updates(params, updates), stats, moments

    step, moments, average = MappedStep(module, recipe), jax.jit(theirs.init)(params), None
    state = step.place(state)
    for count in range(5):
        state, metrics = jax.block_until_ready(step(state, BATCH))
        params, stats, moments = jax.device_get(plain_step(params, stats, moments))
        latest = flatten_dict({"params": params | stem, **stats})
        decay = count / (count + 9)
        average = {path: decay * (average or latest)[path] + (1 - decay) * latest[path] for path in latest}

    assert metrics["gradient_norm"] > 2, "the clipping did not bite"
    for found, wanted in (
        (state.variables(state.params, state.batch_stats), latest),
        (state.model_variables(), average),
    ):
        for path, values in flatten_dict(found).items():
            np.testing.assert_allclose(values, wanted[path], atol=1e-6, rtol=1e-4, err_msg=str(path))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("mapping", [MappedStep, steps.ShardMapped])
def test_four_devices_agree_with_one(name, mapping):
    assert jax.device_count() == 4
    assert_agree(steps.trained(name, mapping), on_one_device(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_two_processes_agree_with_one(name, tmp_path):
    command = ["-m", steps.__name__, name, tmp_path / "found", free_address()]
    with (
        started([*command, "0"], tmp_path / "0.log", devices=2) as first,
        started([*command, "1"], tmp_path / "1.log", devices=2) as second,
    ):
        assert (first.wait(PATIENCE), second.wait(PATIENCE)) == (0, 0), (tmp_path / "0.log").read_text()
    for host in "01":
        assert_agree(pickle.loads((tmp_path / f"found{host}").read_bytes()), on_one_device(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_accumulation_agrees_where_batch_norm_is_frozen(name):
    frozen = {"model.frozen_norm" if name == "tiny" else "model.backbone.frozen_norm": True}
    whole = steps.trained(name, one_device, frozen)
    assert_agree(steps.trained(name, MappedStep, frozen | {"train.accumulate": 2}), whole)


@pytest.mark.slow
def test_accumulation_with_live_batch_norm_is_the_same_on_any_devices():
    fields = {"train.accumulate": 3}
    assert_agree(steps.trained("tiny", MappedStep, fields), steps.trained("tiny", one_device, fields))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_rematerialising_changes_no_result(name, lowering_target):
    assert_agree(steps.trained(name, MappedStep, {"train.remat": True}), on_one_device(name))


@pytest.mark.full
def test_rematerialising_saves_memory():
    batch = replace(BATCH, images=np.zeros((6, 512, 512, 3), np.uint8))

    def scratch_bytes(remat):
        _, module, recipe, state = steps.pieces("retinanet", {"train.remat": remat})
        function = jax.jit(partial(gradients, module.clone(axis_name=None), recipe))
        return function.lower(state, Share(batch, batch.image_valid)).compile().memory_analysis().temp_size_in_bytes

    assert scratch_bytes(True) < 0.85 * scratch_bytes(False)


def test_a_step_that_is_not_finite_changes_only_the_count(lowering_target):
    _, module, recipe, before = steps.pieces(overrides={"model.poison": 5, "train.optimizer": "adamw"})
    step = MappedStep(module, recipe)
    given = step.place(before)
    after, metrics = step(given, BATCH)
    assert not metrics["finite"]
    assert after.step == 1
    jax.tree.map(np.testing.assert_array_equal, replace(after, step=0), before)
    assert all(values.is_deleted() for values in given.params.values()), "the state was not donated"


@pytest.mark.parametrize("target", ["cpu", "gpu", "tpu"])
def test_only_the_cpu_target_uses_cond_and_custom_rematerialization(target):
    _, module, recipe, state = steps.pieces(overrides={"train.remat": True})
    with lowered_for(target):
        step = partial(train_step, module.clone(axis_name=None), recipe)
        jaxpr = str(jax.make_jaxpr(step)(state, Share(BATCH, BATCH.image_valid)))
    assert (" cond[" in jaxpr) == (target == "cpu")
    assert ("prevent_cse=True" in jaxpr) == (target != "cpu")


@pytest.mark.slow
def test_the_lowered_step_does_not_depend_on_the_learning_rate_or_the_length():
    def lower_step(overrides):
        _, module, recipe, state = steps.pieces(overrides=overrides)
        step = MappedStep(module, recipe)
        arguments = step.transfer_batch(BATCH), step._requests[False, False], state, step._schedule
        return step._mapped.lower(*arguments).as_text()

    expected = lower_step({})
    assert lower_step({"train.learning_rate": 0.3, "train.steps": 777, "train.warmup_steps": 50}) == expected
    assert lower_step({"train.momentum": 0.5}) != expected


@pytest.mark.slow
def test_packed_metrics_equal_the_scalars_and_count_only_valid_images():
    _, module, recipe, state = steps.pieces()
    step = MappedStep(module, recipe)
    _, metrics = step.dispatch_step(step.place(state), step.transfer_batch(BATCH), checkpoint=True)
    values = metrics.fetch_values()
    assert values == {name: float(value) for name, value in metrics.scalars.items()}
    assert (values["image_count"], values["checkpoint"], values["stop"]) == (6, 1, 0)  # 4 devices hold 8 rows


def test_an_accelerator_target_transfers_the_next_batch_in_a_thread():
    _, module, recipe, _ = steps.pieces()
    second_batch_was_read = threading.Event()

    def read_batches():
        yield BATCH
        second_batch_was_read.set()
        yield BATCH
        raise UserError("unreadable image")

    with lowered_for("gpu"):
        batches = MappedStep(module, recipe).prefetch_batches(read_batches())
        examples, share = next(batches)
        assert second_batch_was_read.wait(60)
        assert examples is BATCH
        assert len(share.examples.images.sharding.device_set) == 4
        next(batches)
        with pytest.raises(UserError, match="unreadable image"):
            next(batches)


def test_padding_is_marked_and_keeps_the_order():
    share = split(BATCH, devices=4)
    assert share.real.tolist() == [[True, True]] * 3 + [[False, False]]
    assert share.examples.index[share.real].tolist() == list(range(6))
    assert split(BATCH, devices=2, parts=4).real.shape == (2, 4)


def test_a_model_with_nothing_to_train_is_refused():
    _, module, recipe, state = steps.pieces()
    with pytest.raises(UserError, match="nothing to train"):
        State.create(module, {"params": {"stem": state.model_variables()["params"]["stem"]}}, recipe)

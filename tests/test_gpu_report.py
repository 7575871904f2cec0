"""benchmarks/gpu_report.py: its accounting on HLO written by hand, its loop counts, and the limits on round trips."""

import importlib
from collections import Counter
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.gpu_analysis.control_flow import ENTRY, TracedProgram, find_scope_number
from benchmarks.gpu_analysis.hlo import measure_shape, parse_module
from benchmarks.gpu_analysis.totals import Totals, compute_totals, compute_traffic
from benchmarks.object_counts import sample_objects
from jaxdet.config import load_config
from jaxdet.config.recipes import on_narrow_resnet
from jaxdet.platforms import lowered_for

HLO = """
HloModule jit_step, is_scheduled=true

%convert_and_slice (table: f32[100,8]) -> bf16[10,8] {
  %table = f32[100,8]{1,0} parameter(0)
  %converted = bf16[100,8]{1,0} convert(%table)
  ROOT %sliced = bf16[10,8]{1,0} slice(%converted), slice={[0:10], [0:8]}
}

%scatter_rows (table.1: f32[100,8], rows: s32[5], row: f32[8]) -> f32[100,8] {
  %table.1 = f32[100,8]{1,0} parameter(0)
  %rows = s32[5]{0} parameter(1)
  %row = f32[8]{0} parameter(2)
  %updates = f32[5,8]{1,0} broadcast(%row), dimensions={1}
  ROOT %scattered = f32[100,8]{1,0} scatter(%table.1, %rows, %updates), to_apply=%add
}

%kernels (table.2: f32[100,8], rows.1: s32[5], row.1: f32[8]) -> f32[100,8] {
  %table.2 = f32[100,8]{1,0} parameter(0)
  %rows.1 = s32[5]{0} parameter(1)
  %row.1 = f32[8]{0} parameter(2)
  %slice_fusion = bf16[10,8]{1,0} fusion(%table.2), kind=kLoop, calls=%convert_and_slice
  %product = (f32[100]{0}, /*index=1*/s8[16]{0}) custom-call(%table.2, %row.1), custom_call_target="gemm"
  ROOT %scatter_fusion = f32[100,8]{1,0} fusion(%table.2, %rows.1, %row.1), kind=kInput, calls=%scatter_rows
}

%negate (x: f32[25]) -> f32[25] {
  %x = f32[25]{0} parameter(0)
  ROOT %negated = f32[25]{0} negate(%x)
}

%identity (y: f32[25]) -> f32[25] {
  ROOT %y = f32[25]{0} parameter(0)
}

%test (z: f32[25]) -> pred[] {
  %z = f32[25]{0} parameter(0)
  ROOT %flag = pred[] constant(true)
}

%outer_body (u: f32[25]) -> f32[25] {
  %u = f32[25]{0} parameter(0)
  ROOT %inner = f32[25]{0} while(%u), condition=%test, body=%negate, metadata={op_name="jit(f)/control_flow_0/while"}
}

ENTRY %main (v: f32[25], i: s32[]) -> f32[25] {
  %v = f32[25]{0} parameter(0)
  %i = s32[] parameter(1)
  %w = f32[25]{0} while(%v), condition=%test, body=%outer_body, backend_config={"known_trip_count":{"n":"3"}}
  ROOT %c = f32[25]{0} conditional(%i, %w, %w), branch_computations={%identity, %negate}, \
metadata={op_name="jit(f)/control_flow_1/cond"}
}
"""


def test_measure_shape_sums_over_a_tuple():
    assert measure_shape("(bf16[8,4]{1,0}, pred[], /*index=2*/f8e4m3fn[3]{0}, s4[6]{0:E(4)}, f32[0])") == (42, 71)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("slice_fusion", 10 * 8 * (4 + 2)),  # only the sliced rows are converted
        ("product", 100 * 8 * 4 + 8 * 4 + 100 * 4 + 16),
        ("scatter_fusion", 2 * 5 * 8 * 4 + 5 * 4 + 8 * 4),  # only the updated rows are read and written
    ],
)
def test_traffic_counts_the_elements_that_a_kernel_accesses(name, expected):
    computations, _ = parse_module(HLO)
    parent = computations["kernels"]
    assert compute_traffic(parent.instructions[name], parent, computations) == pytest.approx(expected)


def test_totals_count_each_body_as_often_as_it_runs():
    # The static loop enters the dynamic one 3 times, for 7 iterations in all. The branch negates in half the calls.
    event_counts = Counter({(0, ENTRY): 3, (0, 0): 7, (1, ENTRY): 1, (1, 0): 0.5, (1, 1): 0.5})
    expected = Totals(kernel_count=7.5, traffic_bytes=7.5 * 200, round_trip_count=(7 + 3) + 1)
    assert vars(compute_totals(HLO, event_counts)) == pytest.approx(vars(expected))


def test_a_dynamic_loop_without_a_count_is_an_error():
    with pytest.raises(ValueError, match="inner"):
        compute_totals(HLO.replace("control_flow_0", "other"), Counter())


def test_events_are_counted_through_jit_scan_and_vmap():
    @jax.jit
    def halve_until_small(value):
        return jax.lax.while_loop(lambda x: x > 1, lambda x: x / 2, value)

    def compute(values):
        halve_until_small(values[0, 0] * 1000)  # unused, so no compiled program runs it
        result = jax.lax.map(jax.vmap(halve_until_small), values).sum()
        return jax.lax.cond(values[0, 0] > 4, jnp.sin, jnp.cos, result)

    batches = [(np.float32([[8, 2], [1, 4]]),), (np.float32([[1, 1], [1, 2]]),)]
    program = TracedProgram(compute, *batches[0])
    event_counts = program.count_events(batches)
    assert event_counts == {(0, ENTRY): 2, (0, 0): (3 + 2 + 0 + 1) / 2, (1, ENTRY): 1, (1, 0): 0.5, (1, 1): 0.5}
    assert program.count_round_trips(event_counts) == 2 + 3 + 1

    compiled = jax.jit(program).lower(*batches[0]).compile()
    assert compiled(*batches[0])[0] == pytest.approx(np.sin(4))
    computations, _ = parse_module(compiled.as_text())
    instructions = [each for computation in computations.values() for each in computation.instructions.values()]
    assert 0 in {find_scope_number(each.op_name) for each in instructions if each.opcode == "while"}


def test_sampled_objects_have_a_long_tail_and_lie_inside_the_image():
    boxes, labels, valid = sample_objects(0, 5000, 480, 640)
    counts = valid.sum(axis=1)
    assert counts.mean() == pytest.approx(7.3, abs=0.3)
    assert (counts.min(), np.median(counts)) == (0, 4)
    assert counts.max() > 50
    assert (boxes[valid][:, 2:] > boxes[valid][:, :2]).all()
    assert ((boxes >= 0) & (boxes <= [640, 480, 640, 480])).all()
    assert set(labels[valid]) == set(range(80))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "overrides", "max_round_trips"),
    [
        ("retinanet", {"image_size": 640, "model.neck.channels": 8, "model.head_depth": 0}, 4),
        ("faster_rcnn", {"image_size": 640, "model.neck.channels": 8, "model.rpn_channels": 8}, 60),
        ("detr", {"image_size": 128, "model.channels": 64, "model.hidden": 64, "model.encoder_layers": 0}, 90),
    ],
    ids=["retinanet", "faster_rcnn", "detr"],
)
def test_training_step_makes_few_host_round_trips(family, overrides, max_round_trips, monkeypatch):
    """The networks are narrow, but the numbers of images, anchors, proposals and queries are those of a full run."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    create_workload = importlib.import_module("gpu_analysis.workloads").create_workload
    config = load_config(family, overrides | {"augment.sizes": ()})
    with config.unlocked():
        on_narrow_resnet(config, width=8)
    workload = create_workload(config, "train", batch_size=16, batch_count=2, square=True, dtype=jnp.float32)
    argument_lists = workload.create_arguments(initialize=True)
    with lowered_for("gpu"):
        program = TracedProgram(workload.function, *argument_lists[0])
    assert 0 < program.count_round_trips(program.count_events(argument_lists)) <= max_round_trips

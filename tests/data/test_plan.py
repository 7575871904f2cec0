import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxdet.data.feed.plan import Plan

GROUPS = np.array([0] * 50 + [1] * 13 + [2])


def epoch(plan, number):
    return [plan.step(number * plan.steps_per_epoch + step) for step in range(plan.steps_per_epoch)]


def by_example(steps):
    return {
        int(rows[0]): (rows.tolist(), keys.tolist())
        for step in steps
        for rows, keys in zip(step.rows[step.valid], step.keys[step.valid], strict=True)
    }


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.integers(1, 9), st.integers(-5, 2**40), st.booleans())
def test_an_epoch_holds_every_example_once_in_batches_of_one_group(groups, batch_size, seed, mosaic):
    groups = np.array(groups)
    steps = epoch(Plan(groups, batch_size=batch_size, seed=seed, mosaic=0.5 * mosaic), 3)
    assert sorted(np.concatenate([step.rows[step.valid, 0] for step in steps])) == list(range(len(groups)))
    for step in steps:
        assert len(step.rows) == batch_size and (groups[step.rows[step.rows >= 0]] == step.group).all()


def test_a_batch_depends_only_on_the_seed_and_the_step():
    def rows(seed, numbers):
        plan = Plan(GROUPS, batch_size=8, seed=seed)
        return {number: plan.step(number).rows.tolist() for number in numbers}

    assert rows(0, range(30)) == rows(0, reversed(range(30))) != rows(1, range(30))


def test_keys_and_partners_follow_the_example_and_change_each_epoch():
    small, large = (Plan(GROUPS, batch_size=size, seed=0, mosaic=0.5) for size in (4, 16))
    assert by_example(epoch(small, 1)) == by_example(epoch(large, 1))
    keys = [tuple(key) for number in (0, 1) for _, pair in by_example(epoch(small, number)).values() for key in pair]
    assert len(set(keys)) == 4 * len(GROUPS)


def test_the_remainder_is_spread_over_the_batches():
    steps = epoch(Plan(np.zeros(33, int), batch_size=8, seed=0), 0)
    assert sorted(step.valid.sum() for step in steps) == [6, 6, 7, 7, 7]


def test_mosaics_come_at_their_chance():
    rows = Plan(np.zeros(2000, int), batch_size=2000, seed=0, mosaic=0.3).step(0).rows
    partners = (rows[:, 1:] >= 0).sum(1)
    assert set(partners) == {0, 3} and 0.26 < (partners > 0).mean() < 0.34

import threading

import pytest

from jaxdet.training.throughput import Throughput
from jaxdet.training.waiting import InputWait


class Timeline:
    """A clock that the test moves, and steps that end when it says so."""

    def __init__(self):
        self.now, self.wait = 0.0, InputWait(lambda: self.now)

    def run(self, steps, *, read, compute):
        """As the loop does: reads a batch while the last step runs, then starts the next and waits for the last."""
        running, end = None, 0.0

        def pass_time(to):
            nonlocal running
            if running and end <= to:
                self.now = end
                running.ended.set()
                running.stamp.result()
                running = None
            self.now = to

        def batches():
            for _ in range(steps):
                pass_time(self.now + read)
                yield

        for _ in self.wait.timed(batches()):
            pass_time(max(self.now, end))
            running, end = Step(), self.now + compute
            running.stamp = self.wait.watch(running)
        pass_time(end)
        return self.wait.take_share()


class Step:
    def __init__(self):
        self.ended = threading.Event()

    def block_until_ready(self):
        self.ended.wait(60)


def test_reading_that_a_running_step_hides_is_no_wait(capsys):
    # Only the first batch is waited for, though the host spends three quarters of its time reading.
    assert Timeline().run(100, read=3, compute=4) == pytest.approx(3 / 403)
    assert not capsys.readouterr().err


def test_slow_reading_counts_from_the_steps_end_and_is_told_once(capsys):
    timeline = Timeline()
    for _ in range(2):
        assert timeline.run(10, read=4, compute=1) == pytest.approx((4 + 9 * 3) / 41)
        timeline.now += 1000  # an evaluation
    (line,) = capsys.readouterr().err.splitlines()
    assert "waited for images 76% of the time" in line


def test_a_run_of_a_few_seconds_gets_no_warning(capsys):
    assert Timeline().run(10, read=0.4, compute=0.1) > 0.7
    assert not capsys.readouterr().err


def test_throughput_excludes_the_time_between_stretches_of_steps():
    throughput = Throughput()
    throughput.start_timer(100)
    throughput.add_step(8, end_time=102)
    throughput.add_step(4, end_time=103)
    assert throughput.take_mean_rate() == 4
    throughput.start_timer(500)
    throughput.add_step(8, end_time=501)
    assert (throughput.take_mean_rate(), throughput.get_recent_rate()) == (8, 5)

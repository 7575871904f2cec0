"""The resident memory of a process together with those that it starts, such as a compiler."""

import threading
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def watching(pid):
    """Gives a list that gains a total, in bytes, twenty times a second. Every tenth counts the children."""
    totals, done, root = [0], threading.Event(), psutil.Process(pid)

    def sample():
        while not done.wait(0.05):
            with suppress(psutil.Error):
                # Finding the children takes milliseconds, which the timed process would lose.
                children = root.children(recursive=True) if len(totals) % 10 == 0 else []
                # Until a child has loaded its own program, it shows its parent's memory.
                others = [child for child in children if child.cmdline() != root.cmdline()]
                totals.append(sum(process.memory_info().rss for process in [root, *others]))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield totals
    finally:
        done.set()
        thread.join()

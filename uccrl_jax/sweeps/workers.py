"""Spread batches over every core or device, and stop cleanly when asked."""

import collections
import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from types import FrameType
from typing import TypeVar

import jax

from uccrl_jax.core.compiler import modes

Task = TypeVar("Task")


def devices() -> list[jax.Device]:
    """The device of each worker. A single CPU device gets one worker for each usable core.

    Workers never share an accelerator, since a batch may take all of its memory.
    """
    found = jax.local_devices()
    if len(found) > 1 or found[0].platform != "cpu":
        return found
    return found * cores()


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return usable or 1


def run_all(
    tasks: Sequence[Task],
    work: Callable[[Task, jax.Device, threading.Event], Sequence[Task]],
    on: list[jax.Device],
    finish: Callable[[], None],
) -> None:
    """Call `work(task, device, stop)` for each task, on one thread a device.

    It returns the tasks into which it has split its own, if any, and those are taken next.
    An error, Ctrl-C or SIGTERM sets `stop`, and is raised once every worker has returned and
    `finish` has run. A second signal cuts neither short.
    """
    remaining, stop, changed = collections.deque(tasks), threading.Event(), threading.Condition()
    busy, in_callers_modes = 0, modes.of_this_thread()

    def worker(device: jax.Device) -> None:
        nonlocal busy
        while True:
            with changed:
                while busy and not remaining:  # a task under way may yet be split
                    changed.wait()
                if stop.is_set() or not remaining:
                    return
                task, busy = remaining.popleft(), busy + 1
            pieces: Sequence[Task] = ()
            try:
                with in_callers_modes():
                    pieces = work(task, device, stop)
            finally:
                with changed:
                    remaining.extendleft(reversed(pieces))
                    busy -= 1
                    changed.notify_all()

    with _signals_set(stop), contextlib.ExitStack() as last, ThreadPoolExecutor(len(on)) as pool:
        last.callback(finish)
        futures = [pool.submit(worker, device) for device in on]
        try:
            # In short waits, since Python runs signal handlers only between them.
            while (state := wait(futures, 0.1, FIRST_EXCEPTION)).not_done:
                for future in state.done:
                    future.result()
        finally:
            stop.set()
    for future in futures:
        future.result()


@contextlib.contextmanager
def _signals_set(stop: threading.Event) -> Iterator[None]:
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        received.append(number)
        stop.set()

    is_main = threading.current_thread() is threading.main_thread()
    previous = {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])

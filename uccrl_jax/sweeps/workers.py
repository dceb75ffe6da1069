"""Spread batches over every core or device, and stop cleanly when asked."""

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
    """The device of each worker. A single CPU device gets one worker for each usable core."""
    found = jax.local_devices()
    if len(found) > 1 or found[0].platform != "cpu":
        return found
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return found * (cores or 1)


def run_all(
    tasks: Sequence[Task],
    work: Callable[[Task, jax.Device, threading.Event], None],
    on: list[jax.Device],
    finish: Callable[[], None],
) -> None:
    """Call `work(task, device, stop)` for each task, on one thread a device.

    An error, Ctrl-C or SIGTERM sets `stop`, and is raised once every worker has returned and
    `finish` has run. A second signal cuts neither short.
    """
    remaining, stop, lock = iter(tasks), threading.Event(), threading.Lock()

    in_callers_modes = modes.of_this_thread()

    def worker(device: jax.Device) -> None:
        while not stop.is_set():
            with lock:
                task = next(remaining, None)
            if task is None:
                return
            with in_callers_modes():
                work(task, device, stop)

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

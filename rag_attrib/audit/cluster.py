"""The same audit on Ray Data, with one model for each worker."""

from __future__ import annotations

import json
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import InputError, MissingExtraError, SetupError
from ..guard.guard import Guard
from .reading import Row, read_rows
from .records import Record, Summary, check_rows
from .results import require_writable, resumable, settings_of
from .rows import Layout

try:
    import ray
    import ray.data
except ImportError as error:
    raise MissingExtraError("ray") from error

_ROWS_PER_TASK = 8
_TASKS_PER_ROUND = 256  # for each worker; bounds what the driver holds


class _Worker:
    def __init__(self, make_guard: Callable[[], Guard], threads: int, gpus: float) -> None:
        if not gpus:  # Ray leaves every card visible to a worker that asked for none, and all would take the first
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        import torch

        torch.set_num_threads(threads)
        self.guard = make_guard()

    def __call__(self, task: dict[str, Any]) -> dict[str, Any]:
        try:
            return {"records": json.dumps(list(check_rows(self.guard, pickle.loads(task["rows"])))), "error": ""}
        except SetupError as error:
            return {"records": "[]", "error": str(error)}


def audit_on_ray(
    paths: Sequence[str | Path],
    output: str | Path,
    make_guard: Callable[[], Guard] = Guard,
    *,
    workers: int = 2,
    cpus: int = 1,
    gpus: float = 0,
    layout: Layout | None = None,
    on_record: Callable[[Record], object] | None = None,
) -> Summary:
    """Audit `paths` into the JSON Lines file `output`, in order, resuming whatever it already holds.

    `make_guard` runs once in each worker, which gets `cpus` and `gpus`. The driver reads and writes the files, so the
    workers need no shared disk. Call `ray.init` first.
    """
    require_writable([Path(output)], paths)
    if not ray.is_initialized():
        raise SetupError("Ray is not running. Call ray.init(...) first.")
    if workers < 1 or cpus < 1:
        raise SetupError("workers and cpus must be at least 1.")
    if missing := [str(path) for path in paths if not Path(path).is_file()]:
        raise InputError(f"No such file: {', '.join(missing)}")
    rows = (row._replace(file=path) for path in map(str, paths) for row in read_rows(path, layout or Layout()))

    def check(pending: Iterator[Row]) -> Iterator[Record]:
        every_task = iter(lambda: list(islice(pending, _ROWS_PER_TASK)), [])
        while tasks := list(islice(every_task, _TASKS_PER_ROUND * workers)):
            yield from _run(tasks, make_guard, workers, cpus, gpus)

    summary = Summary()
    for record in resumable(Path(output), rows, settings_of(make_guard()), check):
        summary.add(record)
        if on_record:
            on_record(record)
    return summary


def _run(
    tasks: list[list[Row]], make_guard: Callable[[], Guard], workers: int, cpus: int, gpus: float
) -> Iterator[Record]:
    dataset = ray.data.from_items([{"rows": pickle.dumps(task)} for task in tasks], override_num_blocks=len(tasks))
    dataset.context.execution_options.preserve_order = True
    dataset.context.enable_progress_bars = False
    pool = ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=2)
    arguments = make_guard, cpus, gpus
    results = dataset.map(_Worker, fn_constructor_args=arguments, compute=pool, num_cpus=cpus, num_gpus=gpus)
    for result in results.iter_rows():
        if result["error"]:
            raise SetupError(result["error"])
        yield from json.loads(result["records"])

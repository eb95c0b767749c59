"""Plays jobs, each a list of cells: in this process, in local processes, or on a Ray cluster."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import batched, cycle
from pathlib import Path

import pandas as pd

from arena.core.context import use_context
from arena.core.errors import ArenaError, Halt
from arena.core.events import Failed
from arena.core.files import acquire_write_lock, write_atomically
from arena.core.meter import Meter, current_meter
from arena.data.load import compute_corpus_hash
from arena.game.devices import call_on_gpu, estimate_lane_megabytes, list_gpu_slots
from arena.game.engine import Game
from arena.game.referee import Referee
from arena.game.session import play_game
from arena.runs.executor import execute_jobs, get_core_count
from arena.runs.model_store import ModelStore
from arena.runs.run import Run

from .grid import Cell

Job = list[Cell]
Poll = Callable[[], None]  # called whenever cells may have ended
_RAY_RETRY_COUNT = 5
_MIN_TASKS_PER_WORKER = 16  # so that the workers end at about the same time


def play_job(
    job: Job, corpus: pd.DataFrame, directory: Path, store: ModelStore, meter: Meter | None = None
) -> Iterator[Cell]:
    """Yield each cell as it ends. A cell that fails says so in its own log, and the others continue.

    Without the sweep's `meter`, nothing may count against a cap, and each cell has its own ledger.
    """
    corpus_hash = compute_corpus_hash(corpus)
    for cell in job:
        run = Run(directory).get_cell(cell.name)
        run.directory.mkdir(parents=True, exist_ok=True)
        cell_meter = meter or Meter(ledger=run.ledger_file)
        with acquire_write_lock(run.lock_file, of=run.directory), use_context(meter=cell_meter):
            run.create_manifest(cell.scenario.model_dump(mode="json"), corpus_hash)
            try:
                play_game(Game(Referee(cell.scenario, corpus), run, store))
            except Halt:
                raise
            except ArenaError as error:
                run.emit(Failed(error=str(error)))
        yield cell


def play_in_this_process(jobs: list[Job], corpus: pd.DataFrame, directory: Path, poll: Poll) -> None:
    for job in jobs:
        for _ in play_job(job, corpus, directory, ModelStore(directory), current_meter()):
            poll()


def play_in_local_processes(
    jobs: list[Job], corpus: pd.DataFrame, directory: Path, poll: Poll, worker_count: int | None
) -> None:
    """By default, use one process for each core, or as many as fit on the GPUs if the players use torch."""
    gpus: list[str | None] = []
    if _uses_torch(jobs):
        scenarios = {
            cell.scenario.model_dump_json(exclude={"seed"}): cell.scenario for j in jobs for cell in j
        }
        largest = max(scenarios.values(), key=lambda scenario: sum(estimate_lane_megabytes(scenario)))
        gpus = list_gpu_slots(largest, sum(estimate_lane_megabytes(largest)))[: get_core_count()]
    elif (worker_count := worker_count or get_core_count()) > 1:
        size = max(1, sum(map(len, jobs)) // (worker_count * _MIN_TASKS_PER_WORKER))
        jobs = [list(cells) for job in jobs for cells in batched(job, size, strict=False)]
    if (count := min(worker_count or len(gpus) or get_core_count(), len(jobs))) <= 1:
        play_in_this_process(jobs, corpus, directory, poll)
        return
    # A process cannot change its GPU, so with several, each task is one worker's whole share.
    shares = [jobs[index::count] for index in range(count)] if len(set(gpus)) > 1 else [[job] for job in jobs]
    tasks = [
        partial(call_on_gpu, gpu, partial(_play_jobs, share, corpus, directory))
        for share, gpu in zip(shares, cycle(gpus or [None]))
    ]
    execute_jobs(tasks, count, poll)


def play_on_ray(jobs: list[Job], corpus: pd.DataFrame, directory: Path, poll: Poll, address: str) -> None:
    """The corpus goes out through Ray's object store, and the finished files come back through it."""
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise Halt(f"Cannot reach the Ray cluster at {address}: {str(error).splitlines()[0]}") from error
    try:
        gpu_count = 1 if _uses_torch(jobs) and ray.cluster_resources().get("GPU") else 0
        task = ray.remote(num_gpus=gpu_count, max_retries=_RAY_RETRY_COUNT)(_play_and_pack_files)
        corpus_reference = ray.put(corpus)
        pending = [task.remote(job, corpus_reference) for job in jobs]
        while pending:
            [done], pending = ray.wait(pending)
            _unpack_files(ray.get(done), directory)
            poll()
    except ray.exceptions.RayError as error:
        raise Halt(f"The Ray cluster failed: {str(error).strip().splitlines()[-1]}") from error
    finally:
        ray.shutdown()


def _uses_torch(jobs: list[Job]) -> bool:
    return any(cell.scenario.uses_torch() for job in jobs for cell in job)


def _play_jobs(jobs: list[Job], corpus: pd.DataFrame, directory: Path) -> None:
    for job in jobs:
        list(play_job(job, corpus, directory, _get_worker_store(directory, job[0].job_key)))


@lru_cache(1)
def _get_worker_store(directory: Path, job_key: str) -> ModelStore:
    """A worker keeps round 0's releases while its tasks have the same `job_key`."""
    return ModelStore(directory)


def _play_and_pack_files(job: Job, corpus: pd.DataFrame) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as directory:
        list(play_job(job, corpus, Path(directory), ModelStore(Path(directory))))
        files = filter(Path.is_file, Path(directory).rglob("*"))
        return {file.relative_to(directory).as_posix(): file.read_bytes() for file in files}


def _unpack_files(files: dict[str, bytes], directory: Path) -> None:
    """The logs, which mark a cell as finished, are written last."""
    for name in sorted(files, key=lambda name: name.endswith("events.jsonl")):
        path = (directory / name).resolve()
        if not any(path.is_relative_to(directory.resolve() / part) for part in ("cells", "models")):
            raise Halt(f"The Ray cluster sent a file that is not a cell's or a model's: {name}")
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(files[name])

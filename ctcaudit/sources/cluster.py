"""Measure the blocks of a dataset on a Dask cluster, and yield them in order.

A task is a pure function of its arguments, and each result is taken once. So when a worker dies,
Dask runs its tasks again and nothing is lost or counted twice.
"""

import logging
import os
import pickle
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.errors import CtcAuditError, InputError, import_extra
from ctcaudit.manifests import Shard
from ctcaudit.media.measure import Measurer
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.measuring import measure_block
from ctcaudit.sources.manifest.settings import ManifestSettings, Part
from ctcaudit.sources.threads import ShardProgress, in_order
from ctcaudit.util.cores import available_threads
from ctcaudit.util.progress import Progress
from ctcaudit.util.version import __version__

FILES_PER_TASK = 1000
CONNECT_SECONDS = 10
MAX_TASKS_AHEAD = 256

# A terminal sends Ctrl-C to the workers too, and each would print a traceback.
_LEAVE_CTRL_C_TO_PARENT = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
# They also share our standard output, where what a user's function prints would spoil a report.
_PRINT_TO_STDERR = "import os\nos.dup2(2, 1)"

NeedsMedia = Callable[[ManifestBlock], np.ndarray] | None
Task = tuple[int, Shard | pa.Table, float]  # which manifest, its rows, and their share of the work


def measure_blocks(
    parts: Sequence[Part], address: str, needs_media: NeedsMedia, progress: Progress
) -> Generator[ManifestBlock, None, None]:
    """Yield every block that has rows, with embedded media only where `needs_media` is true."""
    meter, notice = ShardProgress(parts, progress), cache(progress.notice)
    settings = [part.settings for part in parts]
    workers = settings[0].workers
    if address == "local":  # --workers sets the number of processes
        settings = [replace(each, workers=1) for each in settings]
    with mapping(address, workers, progress) as run:
        for blocks, notices, size in run(partial(_measure, settings, needs_media), _tasks(parts)):
            for text in notices:
                notice(text)
            meter.advance(size)
            yield from blocks


@contextmanager
def mapping(
    address: str, workers: int | None, progress: Progress
) -> Iterator[Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]]:
    """Provide a `map` that runs on the cluster. Each worker unpickles a function only once."""
    distributed = import_extra("distributed", "cluster", "--scheduler")
    import cloudpickle

    with _connect(distributed, address, workers) as client:
        if not client.nthreads():
            progress.notice(f"waiting for a worker to join {address}")
            client.wait_for_workers(1)

        @cache
        def sent(function: Callable[[Any], Any]) -> Any:
            # As a task rather than scattered data, this too survives the loss of a worker.
            packed = cloudpickle.dumps(function)
            return client.submit(_check_version, __version__, packed, pure=False)

        def run(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
            packed = map(cloudpickle.dumps, items)
            tasks = (client.submit(_apply, sent(function), item, pure=False) for item in packed)
            return in_order(tasks, partial(_tasks_ahead, client))

        try:
            yield run
        except distributed.KilledWorker as error:
            raise CtcAuditError(
                "several workers died on the same part of the dataset",
                "Give the workers more memory, and look at their logs.",
            ) from error
        except (distributed.CancelledError, distributed.comm.CommClosedError, OSError) as error:
            raise CtcAuditError(
                f"the cluster at {address} stopped answering: {error}",
                "Check that the scheduler is still running, and start the audit again.",
            ) from error


def _apply(function: bytes, item: bytes) -> Any:
    return _load_function(function)(pickle.loads(item))


_load_function = lru_cache(maxsize=1)(pickle.loads)  # keeps what it has loaded, such as a model


def _tasks_ahead(client: Any) -> int:
    """Return how many tasks to keep pending, for the workers that have joined so far."""
    return int(min(2 * sum(client.nthreads().values()) + 2, MAX_TASKS_AHEAD))


@contextmanager
def _connect(distributed: Any, address: str, workers: int | None) -> Iterator[Any]:
    with ExitStack() as stack:
        # A shard travels inside its task, so that Dask can always run the task again.
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Sending large graph")
        target = address
        if address == "local":
            target = stack.enter_context(local_cluster(distributed, workers or available_threads()))
        try:
            client = distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot reach a Dask scheduler at {address}: {error}",
                "Give its address, as in tcp://HOST:8786, or 'local' to start one here.",
            ) from error
        yield stack.enter_context(client)


def local_cluster(distributed: Any, workers: int) -> Any:
    """Start worker processes that listen on the loopback address only."""
    # Dask serves its health routes even without a dashboard, by default on every interface.
    no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs=no_dashboard,
        silence_logs=logging.CRITICAL,
        preload=[_LEAVE_CTRL_C_TO_PARENT, _PRINT_TO_STDERR],
    )


def _tasks(parts: Sequence[Part]) -> Iterator[Task]:
    """Yield a task for each shard, or several for one that names many files."""
    for number, (manifest, settings, _) in enumerate(parts):
        for shard in manifest.shards():
            if settings.locator is None or "media" in manifest.columns:
                yield number, shard, shard.size
                continue
            rows = shard.read()
            for start in range(0, rows.num_rows, FILES_PER_TASK):
                # A slice would be pickled with all of its parent's buffers.
                some = rows.take(np.arange(start, min(start + FILES_PER_TASK, rows.num_rows)))
                yield number, some, shard.size * some.num_rows / rows.num_rows


def _check_version(version: str, function: bytes) -> bytes:
    if version != __version__:
        raise InputError(
            f"a worker runs ctcaudit {__version__}, and this is {version}",
            "Install the same version on all machines.",
        )
    return function


def _measure(
    manifests: Sequence[ManifestSettings], needs_media: NeedsMedia, task: Task
) -> tuple[list[ManifestBlock], list[str], float]:
    number, shard, size = task
    settings = manifests[number]
    found_file = settings.locator.found_file if settings.locator else None
    if found_file and not os.path.lexists(found_file):  # or else every file would be called missing
        raise InputError(
            f"a worker cannot see {found_file}",
            "The media must be at the same path on all machines.",
        )
    rows = shard if isinstance(shard, pa.Table) else shard.read()
    notices: list[str] = []
    measurer = Measurer(settings.decode, settings.workers, settings.cache, notice=notices.append)
    blocks = [measure_block(settings, rows, measurer)] if rows.num_rows else []
    return [_without_unneeded_media(block, needs_media) for block in blocks], notices, size


def _without_unneeded_media(block: ManifestBlock, needs_media: NeedsMedia) -> ManifestBlock:
    if needs_media is None or "media" not in block.rows.column_names:
        return block
    media = pc.if_else(needs_media(block), block.rows["media"], None)
    position = block.rows.column_names.index("media")
    return replace(block, rows=block.rows.set_column(position, "media", media))

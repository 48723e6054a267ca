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
from ctcaudit.manifests import Manifest, Shard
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

NeedsMedia = Callable[[ManifestBlock], np.ndarray] | None


def measure_blocks(
    parts: Sequence[Part], address: str, needs_media: NeedsMedia, progress: Progress
) -> Generator[ManifestBlock, None, None]:
    """Yield every block that has rows, with embedded media only where `needs_media` is true."""
    meter, notice = ShardProgress(parts, progress), cache(progress.notice)
    with _ready_client(address, parts[0].settings.workers, progress) as client:
        tasks = _submit(client, parts, needs_media, address == "local")
        for results, notices, size in in_order(tasks, partial(_tasks_ahead, client)):
            for text in notices:
                notice(text)
            meter.advance(size)
            yield from results


@contextmanager
def mapping(
    address: str, workers: int | None, progress: Progress
) -> Iterator[Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]]:
    """Provide a `map` that runs on the cluster. Each worker unpickles a function only once."""
    with _ready_client(address, workers, progress) as client:
        import cloudpickle

        @cache
        def sent(function: Callable[[Any], Any]) -> Any:
            packed = cloudpickle.dumps(cloudpickle.dumps(function))
            return client.submit(_unpack, __version__, packed, pure=False)

        def run(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
            packed = map(cloudpickle.dumps, items)
            tasks = (client.submit(_apply, sent(function), item, pure=False) for item in packed)
            return in_order(tasks, partial(_tasks_ahead, client))

        yield run


def _apply(function: bytes, item: bytes) -> Any:
    return _load_function(function)(pickle.loads(item))


_load_function = lru_cache(maxsize=1)(pickle.loads)  # keeps what it has loaded, such as a model


def _tasks_ahead(client: Any) -> int:
    """Return how many tasks to keep pending. It changes, since queued workers join late."""
    return int(min(2 * sum(client.nthreads().values()) + 2, MAX_TASKS_AHEAD))


@contextmanager
def _ready_client(address: str, workers: int | None, progress: Progress) -> Iterator[Any]:
    """Provide a client once it has a worker, and turn Dask's failures into our own errors."""
    distributed = import_extra("distributed", "cluster", "--scheduler")
    with _connect(distributed, address, workers) as client:
        if not client.nthreads():
            progress.notice(f"waiting for a worker to join {address}")
            client.wait_for_workers(1)
        try:
            yield client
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
        preload=[_LEAVE_CTRL_C_TO_PARENT],
    )


def _submit(
    client: Any, parts: Sequence[Part], needs_media: NeedsMedia, local: bool
) -> Iterator[Any]:
    import cloudpickle

    for manifest, settings, _ in parts:
        if local:  # --workers has set the number of processes
            settings = replace(settings, workers=1)
        # As a task rather than scattered data, this too survives the loss of a worker.
        job = client.submit(
            _unpack, __version__, cloudpickle.dumps((settings, needs_media)), pure=False
        )
        for piece, size in _pieces(manifest, settings):
            yield client.submit(_run, job, cloudpickle.dumps(piece), size, pure=False)


def _pieces(
    manifest: Manifest, settings: ManifestSettings
) -> Iterator[tuple[Shard | pa.Table, float]]:
    """Yield each task's rows and size. Shards that name files are split among the workers."""
    for shard in manifest.shards():
        if settings.locator is None or "media" in manifest.columns:
            yield shard, shard.size
            continue
        rows = shard.read()
        for start in range(0, rows.num_rows, FILES_PER_TASK):
            # A slice would be pickled with all of its parent's buffers.
            some = rows.take(np.arange(start, min(start + FILES_PER_TASK, rows.num_rows)))
            yield some, shard.size * some.num_rows / rows.num_rows


def _unpack(version: str, job: bytes) -> Any:
    if version != __version__:
        raise InputError(
            f"a worker runs ctcaudit {__version__}, and this is {version}",
            "Install the same version on all machines.",
        )
    return pickle.loads(job)


def _run(
    job: tuple[ManifestSettings, NeedsMedia], piece: bytes, size: float
) -> tuple[list[ManifestBlock], list[str], float]:
    settings, needs_media = job
    found_file = settings.locator.found_file if settings.locator else None
    if found_file and not os.path.lexists(found_file):  # or else every file would be called missing
        raise InputError(
            f"a worker cannot see {found_file}",
            "The media must be at the same path on all machines.",
        )
    shard = pickle.loads(piece)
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

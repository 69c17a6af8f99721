"""Running tasks in this process, or on the Dask workers of an enclosing `cluster`."""

import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from threading import Lock
from typing import Any, Generic, NamedTuple, TypeVar

from spiking.errors import SpikingError, import_optional
from spiking.evaluate.fingerprint import code_digest
from spiking.utils.formatting import counted, say
from spiking.utils.parallel import core_count
from spiking.utils.progress import console

Key = TypeVar("Key")
Tasks = Iterable[tuple[Key, Callable[[], Any]]]

_CONNECT_SECONDS = 10
# In-memory clips are sent with each task, so the bytes queued at the scheduler are limited.
_MAX_QUEUED_BYTES = 2**30
_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")

_client: ContextVar[Any] = ContextVar("client", default=None)
# Two concurrent trainings would share torch's global random generator.
_TRAINING_LOCK = Lock()


class Outcome(NamedTuple, Generic[Key]):
    """A task's return value, or its exception."""

    key: Key
    value: Any = None
    error: Exception | None = None


@contextmanager
def cluster(address: Any = None, *, workers: int | None = None) -> Iterator[None]:
    """A context in which `compare` and `reproduce` run their trainings on Dask workers.

    With neither argument, the trainings run in this process as usual.

    Parameters
    ----------
    address : str or Dask cluster object, optional
        The scheduler to connect to, such as "tcp://scheduler:8786".
    workers : int, optional
        Instead, start this many local processes, which divide the cores and GPUs between them.

    Examples
    --------
    >>> with spiking.cluster(workers=4):
    ...     results = spiking.compare("recordings/", folds=5)
    """
    if address is None and workers is None:
        yield
        return
    if address is not None and workers is not None:
        raise SpikingError("Give a cluster's address or a number of local workers, not both.")
    if workers is not None and not 1 <= workers <= core_count():
        raise SpikingError(
            f"This machine has {counted(core_count(), 'core')}, so it cannot have {workers} "
            "workers. Each worker needs at least one core."
        )
    distributed = import_optional("distributed", "cluster")
    with ExitStack() as stack:
        if workers is not None:
            address = stack.enter_context(_local_cluster(distributed, workers))
        try:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise SpikingError(
                f"No Dask scheduler answers at {address!r}: {error}. Give the address that "
                "`dask scheduler` prints, such as tcp://HOST:8786."
            ) from error
        stack.callback(client.close)
        stack.callback(_client.reset, _client.set(client))
        yield


def on_cluster() -> bool:
    return _client.get() is not None


def outcomes(tasks: Tasks[Key]) -> Iterator[Outcome[Key]]:
    """Run `(key, task)` pairs and yield outcomes as they finish. A cluster pickles the tasks."""
    if on_cluster():
        yield from _run_on_cluster(_client.get(), iter(tasks))
        return
    for key, task in tasks:
        yield _attempt(key, task)


def _attempt(key: Key, task: Callable[[], Any]) -> Outcome[Key]:
    try:
        return Outcome(key, task())
    except Exception as error:
        return Outcome(key, error=error)


def worker_environments(workers: int, cores: int, gpus: list[str]) -> list[dict[str, str]]:
    """The thread limits and GPU of each local worker. GPUs are shared only if there are too few."""
    threads = dict.fromkeys(_THREAD_LIMITS, str(cores // workers))
    return [
        threads | ({"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {})
        for number in range(workers)
    ]


def _visible_gpus() -> list[str]:
    import torch

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(number) for number in range(count)]


@contextmanager
def _local_cluster(distributed: Any, workers: int) -> Iterator[Any]:
    import dask

    environments = worker_environments(workers, core_count(), _visible_gpus())
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
    # Dask would count the mapped cache of encoded clips against a memory limit.
    options = loopback | {"nthreads": 1, "memory_limit": 0, "silence_logs": "ERROR"}
    specifications = {
        number: {"cls": distributed.Nanny, "options": options | {"env": environment}}
        for number, environment in enumerate(environments)
    }
    scheduler = {"cls": distributed.Scheduler, "options": loopback | {"port": 0}}
    # Libraries read their limits on import, so Dask sets these in this process before it spawns.
    limits = {name: environments[0][name] for name in _THREAD_LIMITS}
    added = {*limits, "PYTHONHASHSEED", "__DASK_PARENT_PID"} - os.environ.keys()
    try:
        with (
            dask.config.set({"distributed.nanny.pre-spawn-environ": limits}),
            distributed.SpecCluster(specifications, scheduler, silence_logs="ERROR") as local,
        ):
            yield local
    finally:
        for name in added:
            os.environ.pop(name, None)


def _run_on_cluster(
    client: Any, tasks: Iterator[tuple[Key, Callable[[], Any]]]
) -> Iterator[Outcome[Key]]:
    import cloudpickle
    from distributed import as_completed

    ended, code = as_completed(loop=client.loop), code_digest()
    sent: dict[Any, tuple[Key, int]] = {}

    def has_room() -> bool:
        waiting_bytes = sum(size for _, size in sent.values())
        return waiting_bytes < _MAX_QUEUED_BYTES or len(sent) < len(client.nthreads())

    if not client.nthreads():
        say(console, "The cluster has no workers yet. Waiting for them.")
    try:
        while True:
            while has_room() and (pair := next(tasks, None)):
                key, task = pair
                # `scatter` is avoided, since the scheduler cannot resend its data if a worker dies.
                try:
                    pickled = cloudpickle.dumps(task)
                except (pickle.PicklingError, TypeError) as error:
                    yield Outcome(key, error=SpikingError(f"Cannot pickle this run: {error}"))
                    continue
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    future = client.submit(_run_on_worker, pickled, code, pure=False)
                sent[future] = key, len(pickled)
                ended.add(future)
            if not sent:
                return
            future = next(ended)
            outcome = _collect(sent.pop(future)[0], future)
            future.release()
            yield outcome
    finally:
        for future in sent:
            future.release()


def _collect(key: Key, future: Any) -> Outcome[Key]:
    from distributed import KilledWorker

    try:
        return Outcome(key, future.result())
    except KilledWorker:
        reason = "Every worker that took this run died. Give the workers more memory or time."
        return Outcome(key, error=SpikingError(reason))
    except Exception as error:
        if future.cancelled():
            raise SpikingError(
                "The cluster was lost. Finished runs are kept: run the command again to resume."
            ) from error
        return Outcome(key, error=error)


def _run_on_worker(pickled: bytes, code: str) -> Any:
    """Run a task on a worker."""
    if code != code_digest():
        raise SpikingError(
            "A worker has different code from this process. Install the same spiking-vision on "
            "both, and restart the workers."
        )
    with _TRAINING_LOCK:
        return pickle.loads(pickled)()

"""Work that is shared among threads, each of which computes alone."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import batched

import torch
from threadpoolctl import ThreadpoolController


def in_parallel[T, R](
    function: Callable[[T], R], inputs: Iterable[T], workers: int | None = None, inputs_a_task: int = 16
) -> Iterator[R]:
    """Like `map`, on threads that run only a little ahead. Decoders and torch release the GIL."""
    workers = workers or min(os.cpu_count() or 1, max(torch.get_num_threads(), 2), 16)
    pending: deque[Future[list[R]]] = deque()
    with ThreadPoolExecutor(workers, initializer=_one_thread) as pool:
        for task in batched(inputs, inputs_a_task):
            pending.append(pool.submit(list, map(function, task)))
            if len(pending) > 2 * workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()


def _one_thread() -> None:
    """Keeps torch in this thread from starting threads of its own, which would fight the other workers."""
    torch.get_num_threads()  # settles torch's own per-thread default, which would override the limit
    _openmp().limit(limits=1)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")

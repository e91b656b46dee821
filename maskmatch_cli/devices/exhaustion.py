"""Turns out-of-memory and full-disk errors into messages that name the setting to change."""

from collections.abc import Iterator
from contextlib import contextmanager

from maskmatch_cli.devices import ranks
from maskmatch_cli.errors import RunFailed, first_line, is_out_of_memory
from maskmatch_cli.files import is_full_disk


@contextmanager
def explained_exhaustion() -> Iterator[None]:
    try:
        yield
    except (MemoryError, OSError, RuntimeError) as error:
        # torch.save hides a failed write behind an error of its own.
        if is_full_disk(error) or is_full_disk(error.__context__):
            raise RunFailed(
                "The disk is full; the last checkpoint is whole. Free some space, and the same command resumes. "
                "Or put the run folder (--out) or the cache (MASKMATCH_CACHE) on a larger disk."
            ) from None
        if is_out_of_memory(error):
            raise RunFailed(
                "Out of memory; the last checkpoint is whole. Resume where there is more, or train into a new folder "
                "with a lower train.labeled_batch, train.unlabeled_batch, warm_start.batch or model.image_size."
            ) from None
        if ranks.count() > 1 and "gloo" in str(error):
            raise RunFailed(f"Another rank has ended ({first_line(error)}). Its own message says why.") from None
        raise

"""The one place that chooses between fixed shapes and skipping rows that do not count."""

from collections.abc import Callable

from torch import Tensor


def on_rows(function: Callable[..., Tensor], needed: Tensor, *inputs: Tensor, drop: bool) -> Tensor:
    """`function(*inputs)`, where the caller gives weight zero to the rows that are not `needed`.

    With `drop` those rows are not computed and come back as zeros, which saves a CPU their work.
    Without it nothing is read from the device and every shape is fixed.
    """
    if not drop or needed.all():
        return function(*inputs)
    rows = needed.nonzero()[:, 0]
    result = function(*(tensor.index_select(0, rows) for tensor in inputs))
    return result.new_zeros(len(needed), *result.shape[1:]).index_copy(0, rows, result)

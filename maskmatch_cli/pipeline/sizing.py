"""Batches that fit a CUDA card."""

from maskmatch_cli.devices import ranks
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.errors import UserError
from maskmatch_cli.models.build import footprint_of
from maskmatch_cli.recipe.schema import Recipe

# Of the card's memory. An eighth more holds images, which leaves a quarter for CUDA itself and the display.
_SHARE_FOR_STEPS = 0.6
# How often a step passes each of its images through the model with gradient: MaskMatch, and at most any other method.
_PASSES = 3.3
_SMALLEST_USEFUL, _SMALLEST_SIZE = 8, 112


def fitting_batch(recipe: Recipe, size: int, hardware: Hardware, largest: int) -> int:
    """The largest of `largest`, its half and so on, of which a labelled and an unlabelled batch fit."""
    if not (memory := hardware.card_memory()):
        return largest
    model, batch = footprint_of(recipe.model, size), largest
    while batch > 1 and model.bytes(_PASSES * 2 * batch, hardware.dtype) > _SHARE_FOR_STEPS * memory:
        batch //= 2
    return batch


def fitting_size(recipe: Recipe, size: int, patch: int, hardware: Hardware) -> int:
    """Fewer pixels are better than a batch of only a few images."""
    while (
        size - 2 * patch >= _SMALLEST_SIZE
        and fitting_batch(recipe, size, hardware, _SMALLEST_USEFUL) < _SMALLEST_USEFUL
    ):
        size -= 2 * patch
    return size


def refuse_oversized(recipe: Recipe, size: int, hardware: Hardware) -> None:
    """Before any long work. It counts the fewest passes that the method could take, so it never refuses what fits."""
    if recipe.frozen or not (memory := hardware.card_memory()):
        return
    labeled, unlabeled = int(recipe.train.labeled_batch), int(recipe.train.unlabeled_batch)
    images = labeled + unlabeled * recipe.method.uses_unlabeled
    if getattr(recipe.method, "lambda_mae", 0) and getattr(recipe.method, "lambda_sdt", 0):
        images *= 2
    if (needed := footprint_of(recipe.model, size).bytes(images / ranks.count(), hardware.dtype)) > memory:
        raise UserError(
            f"A step of {labeled} + {unlabeled} images at {size} px needs at least {needed / 2**30:.0f} GiB, and the "
            f"GPU has {memory / 2**30:.0f}. Set train.labeled_batch and train.unlabeled_batch to auto, or lower them "
            "or model.image_size."
        )

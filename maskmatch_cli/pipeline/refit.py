"""After the steps: a new head on the fine-tuned model's descriptors, unless the steps clearly did harm."""

import math

import numpy as np
from torch import Tensor

from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.data.draws import generator
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.models.build import stored_classifier
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.pipeline.heads import fit_final_head, head_sample, install_head
from maskmatch_cli.pool.embeddings import Embeddings
from maskmatch_cli.runs.checkpoint import Checkpoint, Comparison, DescriptorHead, HeadTargets, Refit

_WITHHELD_SHARE, _FEWEST_WITHHELD, _MOST_WITHHELD = 0.1, 30, 500
_CERTAIN_SHARE = 0.6  # of the compared images, the surest; their inferred class counts as known
_STANDARD_ERRORS, _SMALL_LOSS = 2, 0.03


def choose_withheld(targets: HeadTargets, seed: int) -> np.ndarray:
    """Positions in the pool. They are among the head's images, which are embedded again anyway."""
    sample = generator(seed, "withheld").permutation(head_sample(targets, seed))
    count = min(max(round(_WITHHELD_SHARE * len(sample)), _FEWEST_WITHHELD), _MOST_WITHHELD, len(sample) // 3)
    labels, first = np.unique(targets.labels.numpy()[sample], return_index=True)
    return np.sort(np.delete(sample, first[labels >= 0])[:count])  # each class keeps a label to train on


def refit(
    checkpoint: Checkpoint, plan: Refit, tuned: Classifier, dataset: Dataset, hardware: Hardware
) -> tuple[Classifier, DescriptorHead | None, Comparison]:
    """The model to keep, with its head installed."""
    recipe, sample = checkpoint.recipe, head_sample(plan.targets, checkpoint.recipe.seed)
    start = stored_classifier(recipe.model, checkpoint.preprocessing, tuned.classes, plan.start).place(hardware.device)
    embeddings = [Embeddings(model, dataset.images, dataset.pool[sample], hardware) for model in (start, tuned)]
    heads = [fit_final_head(one, plan.targets, sample) for one in embeddings]
    # Images that the steps saw favour the fine-tuned model, so a loss on all images is a loss for certain. That test
    # matters in a pool so small that too few are withheld to tell.
    withheld, everything = (
        compare(plan.targets, positions, *(head.held_out[np.searchsorted(sample, positions)] for head in heads))
        for positions in (plan.withheld.numpy(), sample)
    )
    comparison = everything if withheld.kept and not everything.kept else withheld
    kept = int(comparison.kept)
    classifier = (start, tuned)[kept]
    return classifier, install_head(classifier, heads[kept], embeddings[kept]), comparison


def compare(targets: HeadTargets, positions: np.ndarray, before: Tensor, after: Tensor) -> Comparison:
    """McNemar's test. `before` and `after` are the two heads' leave-one-out logits for the images at `positions`.

    Inferred classes favour the start, so only the surest are used, and a small loss does not count.
    """
    confidence, inferred = targets.logits[positions].softmax(1).max(1)
    given = targets.labels[positions]
    known = given >= 0
    known[confidence.argsort(descending=True, stable=True)[: round(_CERTAIN_SHARE * len(positions))]] = True
    truth = given.where(given >= 0, inferred)
    was_right, is_right = ((logits.argmax(1) == truth)[known] for logits in (before, after))
    count, mended, broken = int(known.sum()), int((is_right & ~was_right).sum()), int((was_right & ~is_right).sum())
    tolerated = max(_STANDARD_ERRORS * math.sqrt(broken + mended), _SMALL_LOSS * count)
    return Comparison(count, mended, broken, broken - mended <= tolerated)

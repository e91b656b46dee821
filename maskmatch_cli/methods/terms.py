"""Loss terms and statistics that methods share."""

import torch
import torch.nn.functional as F
from torch import Tensor


def one_hot(labels: Tensor, classes: int) -> Tensor:
    # F.one_hot checks its input's range, which reads from the device.
    return labels[:, None] == torch.arange(classes, device=labels.device)


def masked_cross_entropy(logits: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
    """Summed over the rows in `mask`. Targets are class numbers [B] or probabilities [B, C]."""
    return (F.cross_entropy(logits, targets, reduction="none") * mask).sum()


def pseudo_label_loss(logits: Tensor, guesses: Tensor, accepted: Tensor) -> Tensor:
    """Equation 2: the mean over the whole batch, with rejected images counting as zero."""
    return masked_cross_entropy(logits, guesses, accepted) / len(accepted)


def usage(
    guesses: Tensor, accepted: Tensor, class_thresholds: Tensor, terms_on_accepted: int, terms_on_all: int = 0
) -> dict[str, Tensor]:
    """How much of the unlabelled batch was learnt from, given how many active loss terms use which images."""
    share = accepted.float().mean()
    guessed = one_hot(guesses, len(class_thresholds)).float()  # [U, C]
    return {
        "threshold": class_thresholds.max(),
        "accepted": share,
        "utilization_actual": torch.ones_like(share) if terms_on_all else share * min(terms_on_accepted, 1),
        "utilization_theoretical": terms_on_all + terms_on_accepted * share,
        "class_threshold": class_thresholds,
        "class_predicted": guessed.mean(0),
        "class_accepted": (guessed * accepted[:, None]).mean(0),
    }

"""What the engine knows about a method."""

from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.models.rows import on_rows

# The views by name, as floats in [0, 1]; `labels`; and the method's uniform draws by name.
Batch = dict[str, Tensor]


class View(NamedTuple):
    source: Literal["labeled", "unlabeled"]
    strength: Literal["weak", "strong"]


class Outcome(NamedTuple):
    loss: Tensor
    statistics: dict[str, Tensor]  # logged as means over each interval


class Method(nn.Module):
    """Maps a batch to a loss. Its state lives in buffers, and it never reads from the device."""

    views: ClassVar[dict[str, View]] = {
        "labeled": View("labeled", "weak"),
        "weak": View("unlabeled", "weak"),
        "strong": View("unlabeled", "strong"),
    }

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def draws(self, labeled: int, unlabeled: int) -> dict[str, tuple[int, ...]]:
        """The shape of each uniform draw that a step needs; here, drop-path for every view."""
        rows = {"labeled": labeled, "unlabeled": unlabeled}
        return {f"{name}_path": (rows[view.source], self.classifier.depth, 2) for name, view in self.views.items()}

    def forward(self, batch: Batch) -> Outcome:
        raise NotImplementedError

    def guess(self, batch: Batch, drop_path: bool) -> Tensor:
        """Class probabilities of the weak view, without gradient: [U, C]."""
        with torch.no_grad():
            logits = self.classifier(batch["weak"], batch["weak_path"] if drop_path else None)
        # Autocast would otherwise hand the weights that it cast without gradient to the next pass.
        torch.clear_autocast_cache()
        return logits.softmax(1)

    def classify(self, batch: Batch, **needed: Tensor | None) -> tuple[Tensor, ...]:
        """Logits of the named views in one pass. A view's mask says which rows count; None is all."""
        masks = [
            batch[name].new_ones(len(batch[name]), dtype=torch.bool) if mask is None else mask
            for name, mask in needed.items()
        ]
        images = torch.cat([batch[name] for name in needed])
        paths = torch.cat([batch[f"{name}_path"] for name in needed])
        logits = on_rows(self.classifier, torch.cat(masks), images, paths, drop=self.classifier.drop_rows)
        return logits.split([len(mask) for mask in masks])

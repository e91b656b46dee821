"""Labels only: the baseline that every other method has to beat."""

from typing import ClassVar

import torch.nn.functional as F

from maskmatch_cli.methods.base import Batch, Method, Outcome, View
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.recipe.methods import SupervisedSettings


class Supervised(Method):
    views: ClassVar[dict[str, View]] = {"labeled": View("labeled", "weak")}

    def __init__(self, classifier: Classifier, settings: SupervisedSettings) -> None:
        super().__init__(classifier)

    def forward(self, batch: Batch) -> Outcome:
        (logits,) = self.classify(batch, labeled=None)
        loss = F.cross_entropy(logits, batch["labels"])
        return Outcome(loss, {"loss_supervised": loss})


METHOD = Supervised

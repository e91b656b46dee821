"""Labels only: the baseline that every other method has to beat."""

import torch.nn.functional as F

from maskmatch_cli.methods.base import LABELED, Batch, Method, Outcome, total
from maskmatch_cli.recipe.methods import SupervisedSettings


class Supervised(Method):
    settings: SupervisedSettings
    views = {"labeled": LABELED}

    def forward(self, batch: Batch) -> Outcome:
        (logits,) = self.classify(batch, labeled=None)
        return total(F.cross_entropy(logits, batch["labels"]), {})


METHOD = Supervised

"""Knowledge distillation (Hinton et al., 2015). The labelled set is the pool, under a teacher's probabilities."""

import torch.nn.functional as F

from maskmatch_cli.methods.base import LABELED, Batch, Method, Outcome, total
from maskmatch_cli.methods.parts.terms import sharpen, usage
from maskmatch_cli.recipe.methods import DistillSettings


class Distill(Method):
    settings: DistillSettings
    views = {"labeled": LABELED}

    def forward(self, batch: Batch) -> Outcome:
        temperature = self.settings.temperature
        (logits,) = self.classify(batch, labeled=None)
        loss = temperature**2 * F.cross_entropy(logits / temperature, sharpen(batch["labels"], temperature))
        return total(loss, usage(batch["labels"], on_all=1))


METHOD = Distill

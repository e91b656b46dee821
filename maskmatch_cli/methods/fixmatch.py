"""FixMatch (Sohn et al., 2020): pseudo-labels above one fixed threshold."""

import torch
import torch.nn.functional as F

from maskmatch_cli.methods.base import Batch, Method, Outcome
from maskmatch_cli.methods.terms import pseudo_label_loss, usage
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.recipe.methods import FixMatchSettings


class FixMatch(Method):
    def __init__(self, classifier: Classifier, settings: FixMatchSettings) -> None:
        super().__init__(classifier)
        self.settings = settings

    def forward(self, batch: Batch) -> Outcome:
        s = self.settings
        probabilities = self.guess(batch, s.weak_drop_path)
        confidence, guesses = probabilities.max(1)
        accepted = confidence >= s.threshold

        labeled, strong = self.classify(batch, labeled=None, strong=accepted)
        supervised = F.cross_entropy(labeled, batch["labels"])
        unsupervised = pseudo_label_loss(strong, guesses, accepted)

        terms = {"loss_supervised": supervised, "loss_unsupervised": unsupervised}
        used = usage(guesses, accepted, torch.full_like(probabilities[0], s.threshold), bool(s.lambda_u))
        return Outcome(supervised + s.lambda_u * unsupervised, terms | used)


METHOD = FixMatch

"""MaskMatch (Algorithm 1): adaptive pseudo-labels, masked reconstruction and synthetic data training."""

import torch
import torch.nn.functional as F

from maskmatch_cli.augment.mixup import mixup, partners
from maskmatch_cli.methods.base import Batch, Method, Outcome
from maskmatch_cli.methods.reconstruction import Reconstruction
from maskmatch_cli.methods.terms import masked_cross_entropy, one_hot, pseudo_label_loss, usage
from maskmatch_cli.methods.thresholds import AdaptiveThresholds
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.recipe.fields import settled
from maskmatch_cli.recipe.methods import MaskMatchSettings


class MaskMatch(Method):
    def __init__(self, classifier: Classifier, settings: MaskMatchSettings) -> None:
        super().__init__(classifier)
        self.settings = settings
        start = 1.0 if settings.initial_threshold == "one" else 1 / classifier.classes
        self.thresholds = AdaptiveThresholds(classifier.classes, settled(settings.momentum), start)
        self.mae = Reconstruction(classifier, settings) if settings.lambda_mae else None

    def draws(self, labeled: int, unlabeled: int) -> dict[str, tuple[int, ...]]:
        rows = labeled + unlabeled
        path = (rows, self.classifier.depth, 2)
        shapes = super().draws(labeled, unlabeled) | {
            "partner": (rows,),
            "share": (rows,),
            "mixed_path": path,
        }
        return shapes | ({"mask": (rows, self.mae.patch_count), "masked_path": path} if self.mae else {})

    def forward(self, batch: Batch) -> Outcome:
        s, labels = self.settings, batch["labels"]
        images = torch.cat([batch["labeled"], batch["weak"]])  # [L + U, C, S, S]

        # Pseudo-labels that pass their class's threshold (equations 2 and 7 to 9).
        probabilities = self.guess(batch, s.weak_drop_path)
        thresholds = self.thresholds(probabilities)
        confidence, guesses = probabilities.max(1)
        accepted = confidence > thresholds[guesses]

        # The labelled and the accepted images, each mixed with another of them (equation 5).
        clean = torch.cat([torch.ones_like(labels, dtype=torch.bool), accepted])
        partner = partners(clean, batch["partner"])
        targets = one_hot(torch.cat([labels, guesses]), self.classifier.classes).to(images.dtype)
        targets = mixup(targets, partner, batch["share"])
        batch = batch | {"mixed": mixup(images, partner, batch["share"])}
        mixed = clean & (clean.sum() > 1)

        needed = {"labeled": None, "strong": accepted} | ({"mixed": mixed} if s.lambda_sdt else {})
        logits = self.classify(batch, **needed)
        supervised = F.cross_entropy(logits[0], labels)  # equation 1
        unsupervised = pseudo_label_loss(logits[1], guesses, accepted)  # equation 2
        mae = sdt = torch.zeros_like(supervised)
        if self.mae:
            mae = self.mae(self.classifier, images, batch["mask"], batch["masked_path"])  # equation 4
        if s.lambda_sdt:
            sdt = masked_cross_entropy(logits[2], targets, mixed) / clean.sum()  # equation 6

        loss = supervised + s.lambda_u * unsupervised + s.lambda_mae * mae + s.lambda_sdt * sdt  # equation 3
        terms = {
            "loss_supervised": supervised,
            "loss_unsupervised": unsupervised,
            "loss_mae": mae,
            "loss_sdt": sdt,
        }
        on_accepted = bool(s.lambda_u) + bool(s.lambda_sdt)
        return Outcome(loss, terms | usage(guesses, accepted, thresholds, on_accepted, bool(self.mae)))


METHOD = MaskMatch

"""MaskMatch (Algorithm 1): adaptive pseudo-labels, masked reconstruction and synthetic data training."""

import torch
import torch.nn.functional as F
from torch import Tensor

from maskmatch_cli.augment.mixup import mixup, partners
from maskmatch_cli.methods.base import LABELED, WEAK, Batch, Method, Outcome, total
from maskmatch_cli.methods.parts.reconstruction import Reconstruction
from maskmatch_cli.methods.parts.terms import masked_cross_entropy, one_hot, pseudo_label_loss, usage
from maskmatch_cli.methods.parts.thresholds import AdaptiveThresholds
from maskmatch_cli.recipe.methods import MaskMatchSettings


class MaskMatch(Method):
    settings: MaskMatchSettings

    def prepare(self) -> None:
        s, classes = self.settings, self.classifier.classes
        start = 1.0 if s.initial_threshold == "one" else 1 / classes
        self.thresholds = AdaptiveThresholds(classes, s.momentum, start)
        self.mae = Reconstruction(self.classifier, s, self.task.image_shape[-1]) if s.lambda_mae else None
        if s.strong_view == "masked":
            self.views = {"labeled": LABELED, "weak": WEAK}

    def draws(self) -> dict[str, tuple[int, ...]]:
        rows = self.task.labeled_batch + self.task.unlabeled_batch
        shapes = super().draws() | self.paths(mixed=rows, masked=rows) | {"partner": (rows,), "share": (rows,)}
        return shapes | ({"mask": (rows, self.mae.patch_count)} if self.mae else {})

    def forward(self, batch: Batch) -> Outcome:
        s, labels = self.settings, batch["labels"]
        images = torch.cat([batch["labeled"], batch["weak"]])  # [L + U, C, S, S]

        # Pseudo-labels that pass their class's threshold (equations 2 and 7 to 9).
        probabilities = self.probabilities(batch)
        thresholds = self.thresholds(probabilities)
        confidence, pseudo_labels = probabilities.max(1)
        accepted = confidence > thresholds[pseudo_labels]

        # The labelled and the accepted images, each mixed with another of them (equation 5).
        clean = torch.cat([torch.ones_like(labels, dtype=torch.bool), accepted])
        partner = partners(clean, batch["partner"])
        targets = one_hot(torch.cat([labels, pseudo_labels]), self.classifier.classes).to(images.dtype)
        targets = mixup(targets, partner, batch["share"])
        batch = batch | {"mixed": mixup(images, partner, batch["share"])}
        mixed = clean & (clean.sum() > 1)

        needed: dict[str, Tensor | None] = {"labeled": None}
        needed |= {"strong": accepted} if s.lambda_u and "strong" in self.views else {}
        needed |= {"mixed": mixed} if s.lambda_sdt else {}
        logits = dict(zip(needed, self.classify(batch, **needed), strict=True))
        supervised = F.cross_entropy(logits["labeled"], labels)  # equation 1
        unsupervised = mae = sdt = torch.zeros_like(supervised)
        if self.mae:
            mae, features = self.mae(self.classifier, images, batch["mask"], batch["masked_path"])  # equation 4
            if s.strong_view == "masked":
                logits["strong"] = self.classifier.head(features[len(labels) :])
        if s.lambda_u:
            unsupervised = pseudo_label_loss(logits["strong"], pseudo_labels, accepted)  # equation 2
        if s.lambda_sdt:
            sdt = masked_cross_entropy(logits["mixed"], targets, mixed) / clean.sum()  # equation 6

        on_accepted = bool(s.lambda_u) + bool(s.lambda_sdt)
        used = usage(probabilities, accepted, thresholds, on_accepted=on_accepted, on_all=bool(self.mae))
        terms = {"unsupervised": (s.lambda_u, unsupervised), "mae": (s.lambda_mae, mae), "sdt": (s.lambda_sdt, sdt)}
        return total(supervised, used, **terms)  # equation 3

    def pictures(self, images: Tensor, draws: torch.Generator) -> dict[str, Tensor]:
        return self.mae.pictures(self.classifier, images, draws) if self.mae else {}


METHOD = MaskMatch

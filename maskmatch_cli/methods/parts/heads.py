"""Extra heads on the classifier's features. They exist during training only."""

from torch import Tensor, nn

from maskmatch_cli.models.classifier import Classifier, full_precision


class Head(nn.Sequential):
    """A linear layer, after a hidden one of the features' width if asked for."""

    def __init__(self, classifier: Classifier, outputs: int, hidden: bool = True) -> None:
        width = classifier.width
        super().__init__(*([nn.Linear(width, width), nn.ReLU()] if hidden else []), nn.Linear(width, outputs))

    def forward(self, features: Tensor) -> Tensor:
        with full_precision(features):
            return super().forward(features)

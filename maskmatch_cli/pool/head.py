"""Linear classifiers on frozen features."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from maskmatch_cli.pool.predictors import Labels

PENALTY = 0.003
IMITATION_PENALTY = 0.0001  # calibrated probabilities as targets keep the weights small by themselves
_RIDGE_PENALTY = 0.05
_ROUNDS = 6
_CLASS_SIZE_EXPONENT = 0.3  # ridge regression shrinks the scores of small classes; this undoes part of it
_TARGET_SCALE = 10.0  # turns probabilities into logits of about the size of those from label inference


@dataclass
class RidgeHead:
    weight: Tensor  # [C, F]
    bias: Tensor  # [C]
    held_out: Tensor  # [n, C]: logits of each image that it was fitted to, as if that image were new

    def divided_by(self, temperature: float) -> "RidgeHead":
        return RidgeHead(self.weight / temperature, self.bias / temperature, self.held_out / temperature)


def fit_ridge_head(features: Tensor, logits: Tensor, given: Labels) -> RidgeHead:
    """Ridge regression from many features [n, F] to inferred labels, which it then refines by self-training.

    logits: [n, C], from label inference. Each round adds the head's leave-one-out logits to them and fits again.
    The `given` labels stay as they are.
    """
    mean = features.mean(0)
    deviation = features.std(0)
    # A feature that hardly varies must not be magnified until its rounding errors count.
    scale = (deviation + 0.05 * deviation.mean() + 1e-6) * features.shape[1] ** 0.5
    inputs = F.pad((features - mean).div_(scale), (0, 1), value=1)
    solve, leverage = _ridge_solver(inputs)
    held_out = torch.zeros_like(logits)
    for done in range(1, _ROUNDS + 1):
        targets = (logits + held_out).softmax(1)
        targets[given.positions] = F.one_hot(torch.from_numpy(given.values), given.classes).float()
        targets *= _TARGET_SCALE / (given.classes * targets.mean(0)).clamp(min=1e-3) ** _CLASS_SIZE_EXPONENT
        if done == _ROUNDS:  # one-hot targets alone would lose which images are less certain
            targets += logits - logits.mean(1, keepdim=True)
        weights = solve(targets)
        held_out = (inputs @ weights - leverage * targets) / (1 - leverage)
    weight = weights[:-1].T / scale
    return RidgeHead(weight.contiguous(), weights[-1] - weight @ mean, held_out)


def _ridge_solver(inputs: Tensor) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """A function from targets [n, C] to weights [F, C], and each row's leverage [n, 1].

    It inverts whichever of the two Gram matrices is smaller.
    """
    wide = len(inputs) <= inputs.shape[1]
    gram = inputs @ inputs.T if wide else inputs.T @ inputs
    gram.diagonal().add_(_RIDGE_PENALTY)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
    if wide:
        return lambda targets: inputs.T @ (inverse @ targets), 1 - _RIDGE_PENALTY * inverse.diagonal()[:, None]
    return lambda targets: inverse @ (inputs.T @ targets), ((inputs @ inverse) * inputs).sum(1, keepdim=True)


def fit_logistic_head(
    features: Tensor, labels: Tensor, classes: int, penalty: float = PENALTY
) -> tuple[Tensor, Tensor]:
    """Logistic regression. features: [n, D]. labels: [n] or [n, C]. Returns the weight [C, D] and the bias [C]."""
    mean = features.mean(0)
    scale = (features - mean).square().sum(1).mean().sqrt().clamp(min=1e-6)
    inputs = (features - mean) / scale
    weight = torch.zeros(classes, inputs.shape[1], requires_grad=True)
    bias = torch.zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=60, history_size=10, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(F.linear(inputs, weight, bias), labels) + penalty / classes / 2 * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(objective)
    unscaled = weight.detach() / scale
    return unscaled, bias.detach() - unscaled @ mean

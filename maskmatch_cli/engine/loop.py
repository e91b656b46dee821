"""The training loop: steps, with logging, evaluation and checkpoints between them."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from maskmatch_cli.console import progress
from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.data.draws import generator
from maskmatch_cli.engine.feed import Feed
from maskmatch_cli.engine.hardware import Hardware
from maskmatch_cli.engine.inference import Inference
from maskmatch_cli.engine.learner import Learner
from maskmatch_cli.engine.optimizer import lr_factor
from maskmatch_cli.engine.scores import error_rate
from maskmatch_cli.engine.signals import deferred_signals
from maskmatch_cli.errors import RunFailed, Stopped
from maskmatch_cli.files import replacing
from maskmatch_cli.methods.base import Method
from maskmatch_cli.recipe.fields import settled
from maskmatch_cli.recipe.schema import OptimizerSettings, TrainSettings
from maskmatch_cli.runs.checkpoint import Checkpoint
from maskmatch_cli.runs.folder import Record, RunFolder

_SECONDS_BETWEEN_CHECKPOINTS = 120
# Every line of metrics.jsonl has these, as 0 where a method has no such thing.
_ALWAYS_LOGGED = (
    "loss", "loss_supervised", "loss_unsupervised", "loss_mae", "loss_sdt",
    "threshold", "accepted", "utilization_actual", "utilization_theoretical",
)  # fmt: skip


@dataclass
class Stage:
    name: str
    method: Method
    feed: Feed
    steps: int
    optimizer: OptimizerSettings


class Loop:
    """Runs stages in one run folder. `checkpoint` is where the run stands, and is kept up to date."""

    def __init__(
        self, folder: RunFolder, checkpoint: Checkpoint, dataset: Dataset, hardware: Hardware, began: float
    ) -> None:
        self.folder, self.checkpoint, self.dataset, self.hardware = folder, checkpoint, dataset, hardware
        self.settings: TrainSettings = checkpoint.recipe.train
        self._clock_zero = began - checkpoint.seconds
        self._last_error = ""

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._clock_zero

    def run(self, stage: Stage) -> None:
        """Takes the stage to its end, and leaves its result in the method's classifier."""
        training = self.checkpoint.training
        assert training is not None
        learner = Learner(stage.method, stage.optimizer, stage.steps, self.hardware)
        if self.checkpoint.stage != stage.name:
            self.checkpoint.stage, self.checkpoint.step = stage.name, 0
        elif "learner" in training:
            learner.restore(training["learner"])
        start, detail = self.checkpoint.step, ""
        log_every, eval_every = settled(self.settings.log_every), settled(self.settings.eval_every)
        saved_at = logged_at = time.monotonic()
        logged_step = start
        batches = stage.feed.batches(stage.method, self.hardware.device, start, stage.steps)

        with deferred_signals() as signals, progress(f"{stage.name}: step", stage.steps, start) as advance:
            for step, batch in enumerate(batches, start + 1):
                if not stage.method.classifier.depth:  # timm's own forward may draw from the global generator
                    torch.manual_seed(generator(stage.feed.seed, stage.name, step).integers(2**63))
                learner.step(batch, step - 1)
                last = step == stage.steps
                evaluate = last or (step % eval_every == 0 and bool(self.dataset.held_out))
                if evaluate or step % log_every == 0:
                    means = learner.take_means()
                    record = _record(stage, step, means)
                    images = stage.feed.labeled_batch + stage.feed.unlabeled_batch
                    speed = images * (step - logged_step) / (time.monotonic() - logged_at)
                    record |= self._evaluate(learner) if evaluate else {}
                    self.folder.append_metrics(record | {"seconds": round(self.seconds, 2)})
                    self.checkpoint.metrics_lines += 1
                    detail = _detail(means, speed) + self._last_error
                    logged_at, logged_step = time.monotonic(), step
                advance(step, detail)
                overdue = time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS
                stopping = bool(signals)
                if last or stopping or overdue or step % self.settings.checkpoint_every == 0:
                    self._save(learner, step)
                    saved_at = time.monotonic()
                if signals and (stopping or last):
                    message = f"Stopped and saved at step {step:,} of {stage.name}. The same command resumes."
                    raise Stopped(message, signals[0])
        training.pop("learner", None)
        stage.method.classifier.load_state_dict(learner.result.state_dict())

    def _evaluate(self, learner: Learner) -> Record:
        """For the log only: nothing that follows depends on it."""
        errors, arrays = {}, dict[str, Any](classes=self.checkpoint.classes)
        inference = Inference(learner.result, self.hardware)
        for split, rows in reversed(self.dataset.held_out.items()):
            probabilities = inference.stored_logits(self.dataset.images, rows).softmax(1).numpy()
            labels = self.dataset.labels[rows]
            errors[f"{split}_error"] = error_rate(probabilities, labels)
            self._last_error = f"  {split} error {errors[f'{split}_error']:.2f}%"
            arrays |= {f"{split}_probabilities": probabilities, f"{split}_labels": labels}
            arrays[f"{split}_paths"] = self.dataset.catalog.names(rows)
        with replacing(self.folder.diagnostics) as file:
            np.savez_compressed(file, **arrays)
        return errors

    def _save(self, learner: Learner, step: int) -> None:
        if not learner.is_finite():
            raise _diverged(step)
        checkpoint = self.checkpoint
        assert checkpoint.training is not None
        checkpoint.model = learner.result.backbone.state_dict()
        checkpoint.training["learner"] = learner.state()
        checkpoint.step, checkpoint.seconds = step, self.seconds
        checkpoint.save(self.folder.checkpoint)


def _record(stage: Stage, step: int, means: Record) -> Record:
    if not math.isfinite(means["loss"]):
        raise _diverged(step)
    lr = stage.optimizer.lr * lr_factor(step - 1, stage.steps, stage.optimizer)
    return {"stage": stage.name, "step": step, **dict.fromkeys(_ALWAYS_LOGGED, 0.0), **means, "lr": lr}


def _diverged(step: int) -> RunFailed:
    return RunFailed(
        f"The loss or the weights stopped being finite by step {step:,}; no checkpoint holds that state. "
        "Train into a new folder with a lower optimizer.lr, or with train.precision=fp32."
    )


def _detail(means: Record, speed: float) -> str:
    losses = "  ".join(f"{key[5:]} {value:.3f}" for key, value in means.items() if key.startswith("loss_"))
    text = f"loss {means['loss']:.3f}  {losses}\n{speed:,.0f} images/s"
    if "threshold" in means:
        text += f"  threshold {means['threshold']:.2f}"
        text += f"  utilization {means['utilization_actual']:.0%} / {means['utilization_theoretical']:.0%}"
    return text

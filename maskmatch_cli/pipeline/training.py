"""From a run's first checkpoint, or a later one, to its last."""

import time
from dataclasses import replace

import numpy as np
import torch

from maskmatch_cli.console import notice
from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.devices import ranks
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.engine.acceleration import Acceleration
from maskmatch_cli.engine.learner import Learner
from maskmatch_cli.engine.loop import Job, Loop, Pause
from maskmatch_cli.inference.calibration import apply_temperature, fit_temperature
from maskmatch_cli.inference.model import classifier_of
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.pipeline.diagnostics import diagnostics, method_pictures
from maskmatch_cli.pipeline.evaluation import Evaluation, evaluate_embedded, evaluate_in_training
from maskmatch_cli.pipeline.heads import head_sample
from maskmatch_cli.pipeline.refit import refit
from maskmatch_cli.pipeline.rejection import learn_rejection
from maskmatch_cli.pipeline.stages import build_stages
from maskmatch_cli.runs.checkpoint import Checkpoint, Plan
from maskmatch_cli.runs.folder import RunFolder


def finish_run(folder: RunFolder, checkpoint: Checkpoint, dataset: Dataset, hardware: Hardware, began: float) -> None:
    """Runs the stages that are left, calibrates and saves. Every rank calls this, with the same checkpoint."""
    classifier = classifier_of(checkpoint, hardware)
    checkpoint.model, clock_zero = {}, began - checkpoint.seconds
    if ranks.leads():
        folder.start(checkpoint.recipe, checkpoint.classes, checkpoint.metrics_lines)
    if not checkpoint.recipe.frozen:
        _run_stages(folder, checkpoint, classifier, dataset, hardware, clock_zero)
        apply_temperature(classifier, checkpoint.temperature)
    if not ranks.leads():
        return
    recipe, plan, sample = checkpoint.recipe, checkpoint.plan, None
    assert plan is not None
    if plan.refit and checkpoint.assessment:
        classifier, checkpoint.head, comparison = refit(checkpoint, plan.refit, classifier, dataset, hardware)
        checkpoint.assessment.fine_tuning, checkpoint.temperature = comparison, 1.0
        sample = head_sample(plan.refit.targets, recipe.seed)
    if recipe.rejects and checkpoint.uses_unknown:
        checkpoint.rejection = learn_rejection(classifier, dataset, sample, plan.foreign, not recipe.frozen, hardware)
    if recipe.frozen or recipe.refits or checkpoint.rejection:
        _score_finished(folder, checkpoint, classifier, dataset, hardware, clock_zero)
    checkpoint.plan, checkpoint.model = None, classifier.weights()
    checkpoint.save(folder.checkpoint)


def _run_stages(
    folder: RunFolder,
    checkpoint: Checkpoint,
    classifier: Classifier,
    dataset: Dataset,
    hardware: Hardware,
    clock_zero: float,
) -> None:
    recipe, plan = checkpoint.recipe, checkpoint.plan
    assert plan is not None
    torch.manual_seed(recipe.seed)  # so that a method's own layers start the same in a new and in a resumed run
    dataset = dataset.at_size(recipe.train.image_size)
    seen = replace(dataset, pool=np.delete(dataset.pool, plan.unseen()))
    stages = build_stages(recipe, seen, classifier, plan.catalog_rows(dataset.pool), plan.labels.numpy())
    dataset.images.keep_on(hardware.device, dataset.pool, hardware.memory_for_images())
    acceleration = Acceleration.choose(hardware.device, stages[-1].steps)
    if acceleration.shortfall:
        notice(acceleration.shortfall)

    def evaluate(learner: Learner, pause: Pause) -> dict[str, float]:
        evaluation = evaluate_in_training(learner.result, dataset, hardware, pause)
        if classifier.linear:  # no other kind of head could keep a temperature
            checkpoint.temperature = _temperature(evaluation, plan, dataset)
        if ranks.leads():
            pictures = method_pictures(learner.method, evaluation, dataset)
            folder.write_diagnostics(diagnostics(evaluation, checkpoint, dataset, checkpoint.temperature) | pictures)
        return evaluation.errors(dataset)

    job = Job(folder, checkpoint, hardware, acceleration, evaluate, clock_zero)
    names = [stage.name for stage in stages]
    for stage in stages[names.index(checkpoint.stage) if checkpoint.stage else 0 :]:
        Loop(job, stage).finish()


def _temperature(evaluation: Evaluation, plan: Plan, dataset: Dataset) -> float:
    """Matches the confidence on unlabelled images to the error that label inference expects of them."""
    unlabeled = dataset.labels[dataset.pool] < 0
    if plan.uncertainty is None or not unlabeled.any():
        return 1.0
    logits = evaluation.sample_logits[dataset.labels[evaluation.sample] < 0]
    return fit_temperature(logits, float(plan.uncertainty[unlabeled].mean()))


def _score_finished(
    folder: RunFolder,
    checkpoint: Checkpoint,
    classifier: Classifier,
    dataset: Dataset,
    hardware: Hardware,
    clock_zero: float,
) -> None:
    """For a model that is calibrated. Its errors and rejections go into the log's last line."""
    evaluation = evaluate_embedded(classifier, checkpoint.rejection, dataset, hardware)
    pictures = {name: array for name, array in folder.read_diagnostics().items() if name.startswith("picture_")}
    folder.write_diagnostics(diagnostics(evaluation, checkpoint, dataset, 1.0) | pictures)
    checkpoint.stage, checkpoint.seconds = "train", time.monotonic() - clock_zero
    checkpoint.metrics_lines = max(checkpoint.metrics_lines, 1)
    record = {"stage": checkpoint.stage, "step": checkpoint.step, **evaluation.errors(dataset)}
    folder.amend_metrics(record | {"seconds": round(checkpoint.seconds, 2)})

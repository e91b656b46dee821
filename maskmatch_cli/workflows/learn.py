"""From a run's first checkpoint, or a later one, to its last."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from maskmatch_cli import ranks
from maskmatch_cli.console import notice
from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.engine.acceleration import Acceleration
from maskmatch_cli.engine.hardware import Hardware
from maskmatch_cli.engine.loop import Job, Loop
from maskmatch_cli.engine.temperature import apply_temperature
from maskmatch_cli.errors import UserError
from maskmatch_cli.models.build import pretrained_classifier, stored_classifier
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.recipe.schema import Recipe
from maskmatch_cli.runs.checkpoint import Checkpoint, open_checkpoint
from maskmatch_cli.runs.folder import RunFolder
from maskmatch_cli.workflows.first_labels import first_labels
from maskmatch_cli.workflows.stages import build_stages, trial_stages


def begin(recipe: Recipe, dataset: Dataset, hardware: Hardware) -> Checkpoint:
    """The state before the first step."""
    for weights in {encoder.weights for encoder in (recipe.model, *recipe.warm_start.encoders) if encoder.weights}:
        with suppress(UserError):  # most weights are no run's
            open_checkpoint(Path(weights))
    torch.manual_seed(recipe.seed)
    classes, preprocessing = dataset.catalog.classes, dataset.images.preprocessing
    classifier = hardware.place(pretrained_classifier(recipe.model, preprocessing, len(classes)))
    trial_stages(recipe, dataset, classifier)  # a method that does not suit the model is refused before the long part
    first = first_labels(recipe, dataset, classifier, hardware)
    return Checkpoint(
        recipe=recipe,
        classes=classes,
        preprocessing=preprocessing,
        fingerprint=dataset.fingerprint(),
        trained=torch.from_numpy(dataset.images.digests(dataset.pool).view(np.int64)),
        model=_weights(classifier),
        stage="",
        step=0,
        seconds=0.0,
        metrics_lines=0,
        training={name: torch.from_numpy(values) for name, values in first._asdict().items() if values is not None},
    )


def learn(folder: RunFolder, checkpoint: Checkpoint, dataset: Dataset, hardware: Hardware, began: float) -> None:
    """Runs the stages that are left. Every rank calls this, with the same checkpoint."""
    assert checkpoint.training is not None
    recipe = checkpoint.recipe
    classifier = stored_classifier(recipe.model, checkpoint.preprocessing, len(checkpoint.classes), checkpoint.model)
    hardware.place(classifier)
    checkpoint.model = {}
    torch.manual_seed(recipe.seed)  # a method's own weights must not depend on how we got here
    rows, labels = (checkpoint.training[key].numpy() for key in ("rows", "labels"))
    stages = build_stages(recipe, dataset, classifier, rows, labels)
    if ranks.leads():
        folder.start(recipe, checkpoint.classes, checkpoint.metrics_lines)
    dataset.images.keep_on(hardware.device, dataset.pool, hardware.memory_for_images())
    acceleration = Acceleration.choose(hardware.device, stages[-1].steps)
    if acceleration.shortfall:
        notice(acceleration.shortfall)

    job = Job(folder, checkpoint, dataset, hardware, acceleration, began - checkpoint.seconds)
    names = [stage.name for stage in stages]
    for stage in stages[names.index(checkpoint.stage) if checkpoint.stage else 0 :]:
        Loop(job, stage).finish()
    apply_temperature(classifier, checkpoint.training.get("temperature", 1.0))
    checkpoint.training, checkpoint.model = None, _weights(classifier)
    if ranks.leads():
        checkpoint.save(folder.checkpoint)


def _weights(classifier: Classifier) -> dict[str, torch.Tensor]:
    return {name: tensor.cpu() for name, tensor in classifier.backbone.state_dict().items()}

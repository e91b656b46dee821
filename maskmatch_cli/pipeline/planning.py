"""A run's first checkpoint: pretrained weights, a fitted head, and the labels to train on."""

import numpy as np
import torch
from torch import Tensor

from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.data.draws import generator
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.errors import UserError
from maskmatch_cli.models.build import pretrained_classifier
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.pipeline.heads import fit_final_head, head_sample, install_head, set_last_layer
from maskmatch_cli.pipeline.infer_labels import PoolLabels, label_pool
from maskmatch_cli.pipeline.refit import choose_withheld
from maskmatch_cli.pipeline.stages import trial_stages
from maskmatch_cli.pipeline.teacher import teacher_labels
from maskmatch_cli.pool.embeddings import Embeddings
from maskmatch_cli.pool.head import IMITATION_PENALTY, PENALTY, fit_logistic_head
from maskmatch_cli.pool.training_labels import training_labels
from maskmatch_cli.recipe.methods import DistillSettings
from maskmatch_cli.recipe.schema import ResolvedRecipe
from maskmatch_cli.runs.checkpoint import Checkpoint, Plan, Provenance, Refit

# How many images the head is fitted to: if they are embedded already, and for each class if they are not.
_HEAD_IMAGES_EMBEDDED, _HEAD_IMAGES_A_CLASS = 50_000, 100


def first_checkpoint(
    recipe: ResolvedRecipe, dataset: Dataset, hardware: Hardware, provenance: Provenance | None = None
) -> Checkpoint:
    torch.manual_seed(recipe.seed)
    classes, preprocessing = dataset.catalog.classes, dataset.images.preprocessing
    classifier = pretrained_classifier(recipe.model, preprocessing, len(classes)).place(hardware.device)
    trial_stages(recipe, dataset, classifier)  # refuses a method that does not suit the model, before the long work
    if recipe.frozen and not classifier.linear:
        raise UserError(
            f"model.name: {recipe.model.name} does not end in a linear layer, so train.effort quick cannot fit its "
            "head. Choose another model, or --effort normal."
        )
    labels = _infer(recipe, dataset, classifier, hardware)
    probabilities = labels.probabilities(recipe.seed) if labels and recipe.warm_started and not recipe.frozen else None
    plan, head = _plan(recipe, dataset, labels, probabilities, hardware), None
    if labels:
        plan.foreign = labels.targets.foreign
    if recipe.frozen and labels:
        sample = head_sample(labels.targets, recipe.seed)
        embeddings = Embeddings(classifier, dataset.images, labels.rows[sample], hardware)
        head = install_head(classifier, fit_final_head(embeddings, labels.targets, sample), embeddings)
    elif recipe.model.head == "fitted" and classifier.linear:
        rows, targets, penalty = plan.catalog_rows(dataset.pool), plan.labels, PENALTY
        if probabilities is not None:
            seen = np.setdiff1d(np.arange(len(dataset.pool)), plan.unseen())
            rows, targets, penalty = dataset.pool[seen], probabilities[seen], IMITATION_PENALTY
        chosen, images = _head_images(recipe, classifier, len(rows)), dataset.at_size(recipe.train.image_size).images
        features = Embeddings(classifier, images, rows[chosen], hardware).features()
        set_last_layer(classifier, *fit_logistic_head(features, targets[chosen], classifier.classes, penalty))
    if plan.refit:
        plan.refit.start = classifier.weights()
    return Checkpoint(
        recipe=recipe,
        classes=classes,
        preprocessing=preprocessing,
        fingerprint=dataset.fingerprint(),
        trained=torch.from_numpy(dataset.images.digests(dataset.pool).view(np.int64)),
        model=classifier.weights(),
        stage="",
        step=0,
        seconds=0.0,
        metrics_lines=0,
        plan=plan,
        provenance=provenance,
        assessment=labels.assessment if labels else None,
        head=head,
    )


def _infer(recipe: ResolvedRecipe, dataset: Dataset, classifier: Classifier, hardware: Hardware) -> PoolLabels | None:
    """Over the pool for a warm start. Otherwise over the labelled images, if the head needs them embedded anyway."""
    if recipe.warm_started:
        return label_pool(recipe, dataset, classifier, dataset.pool, hardware)
    all_embedded = len(_head_images(recipe, classifier, len(dataset.labeled))) == len(dataset.labeled)
    if recipe.frozen or (recipe.model.head == "fitted" and all_embedded and recipe.method.name != "distill"):
        return label_pool(recipe, dataset, classifier, dataset.labeled, hardware)
    return None


def _plan(
    recipe: ResolvedRecipe,
    dataset: Dataset,
    labels: PoolLabels | None,
    probabilities: Tensor | None,
    hardware: Hardware,
) -> Plan:
    if isinstance(recipe.method, DistillSettings):
        taught, foreign = teacher_labels(recipe.method, dataset, hardware)
        rows = torch.from_numpy(np.delete(np.arange(len(dataset.pool)), [] if foreign is None else foreign))
        return Plan(rows, taught[rows], foreign=foreign)
    uncertainty = torch.from_numpy(labels.uncertainty) if labels and recipe.warm_started else None
    if not labels or probabilities is None:
        positions = np.searchsorted(dataset.pool, dataset.labeled)
        return Plan(torch.from_numpy(positions), torch.from_numpy(dataset.labels[dataset.labeled]), uncertainty)
    random, refit = generator(recipe.seed, "inferred labels"), None
    chosen = training_labels(probabilities.numpy(), labels.trusted, recipe.warm_start.keep, random)
    if recipe.refits:
        withheld = choose_withheld(labels.targets, recipe.seed)
        chosen = chosen.where(~np.isin(chosen.positions, withheld))
        refit = Refit(labels.targets, torch.from_numpy(withheld), start={})  # filled in once the last layer is fitted
    return Plan(torch.from_numpy(chosen.positions), torch.from_numpy(chosen.values), uncertainty, refit=refit)


def _head_images(recipe: ResolvedRecipe, classifier: Classifier, count: int) -> np.ndarray:
    """Which of `count` images the last layer is fitted to."""
    encoders = recipe.warm_start.encoders or [recipe.model]
    embedded = recipe.warm_started and any(dict(encoder).items() <= dict(recipe.model).items() for encoder in encoders)
    same_size = recipe.train.image_size in (None, recipe.model.image_size)
    limit = _HEAD_IMAGES_EMBEDDED if embedded and same_size else _HEAD_IMAGES_A_CLASS * classifier.classes
    return np.sort(generator(recipe.seed, "head").permutation(count)[:limit])

"""From a recipe's encoders to the pool's embeddings, their index, and what class names say of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maskmatch_cli.cache import cache_key
from maskmatch_cli.console import notice
from maskmatch_cli.data.catalog import Catalog
from maskmatch_cli.data.images import MIRRORS, Images
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.errors import UserError
from maskmatch_cli.models.build import in_whole_patches, patch_size, pretrained_classifier
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.models.text import TextEncoder
from maskmatch_cli.pipeline.open_data import open_images
from maskmatch_cli.pool.embeddings import Embeddings
from maskmatch_cli.pool.index import Identity, PoolIndex
from maskmatch_cli.pool.label_inference import InferredLabels, infer_labels, spread_labels
from maskmatch_cli.pool.names import Names, prompt
from maskmatch_cli.pool.predictors import Labels
from maskmatch_cli.recipe.schema import SIGLIP, EncoderSettings, ResolvedRecipe

_MIRROR_SIZE = 112


@dataclass
class Pool:
    embeddings: list[Embeddings]  # by each of the warm start's encoders, or by the model where it names none
    index: PoolIndex
    names: Names | None

    def infer(self, classes: list[str], given: Labels, balanced: bool | None = None) -> InferredLabels:
        if not self.names:
            return infer_labels(self.index, given, spread_labels(self.index, given, balanced))
        given = self.names.with_stand_ins(classes, given)
        return infer_labels(
            self.index, given, spread_labels(self.index, given, balanced) | self.names.predictors(classes, given)
        )


def open_pool(
    recipe: ResolvedRecipe,
    catalog: Catalog,
    rows: np.ndarray,
    hardware: Hardware,
    embeddings: list[Embeddings] | None = None,
    mirrors: bool = False,
    **options: Any,
) -> Pool:
    """`embeddings` are the encoders' if the caller has them. `options` are those of `PoolIndex.build`."""
    wants_names = _names_say_something(recipe, catalog)
    encoders = recipe.warm_start.encoders or [recipe.model]
    embeddings = embeddings or [embed(recipe, settings, catalog, rows, hardware) for settings in encoders]
    mirrored = []
    if mirrors:
        mirrored = [Embeddings(*view, rows, hardware) for view in mirrored_views(recipe, catalog, hardware)]
    index = _index_of(embeddings, mirrored, **options)
    if not (recipe.named and wants_names):
        return Pool(embeddings, index, None)
    # The image tower has to run anyway, so its descriptors join label inference too.
    tower = embed(recipe, EncoderSettings(**SIGLIP), catalog, rows, hardware)
    own = _index_of([tower], [], main_only=True, **options)
    graphs = [one.spaces.get("final", one.spaces["all"]).graph for one in (index, own)]
    index.spaces |= {f"siglip/{name}": space for name, space in own.spaces.items()}
    return Pool(embeddings, index, Names(recipe.named, tower.features(), graphs, TextEncoder().encode))


def embed(
    recipe: ResolvedRecipe, settings: EncoderSettings, catalog: Catalog, rows: np.ndarray, hardware: Hardware
) -> Embeddings:
    return Embeddings(*encoder_and_images(recipe, settings, catalog, hardware), rows, hardware)


def encoder_and_images(
    recipe: ResolvedRecipe, settings: EncoderSettings, catalog: Catalog, hardware: Hardware, largest: int | None = None
) -> tuple[Classifier, Images]:
    """With `largest`, a ViT takes the images at about that size, or at its own if that is smaller."""
    images, _ = open_images(catalog, recipe.data, settings)
    if largest and (patch := patch_size(settings)) > 1:
        size = min(in_whole_patches(largest, patch), images.preprocessing.image_size)
        images = Images(images.store, replace(images.preprocessing, image_size=size))
    torch.manual_seed(recipe.seed)  # without pretrained weights, this gives the classifier's random weights
    return pretrained_classifier(settings, images.preprocessing, 0).place(hardware.device), images


def mirrored_views(recipe: ResolvedRecipe, catalog: Catalog, hardware: Hardware) -> list[tuple[Classifier, Images]]:
    """The first encoder, with each kind of small mirror image."""
    settings = (recipe.warm_start.encoders or [recipe.model])[0]
    classifier, images = encoder_and_images(recipe, settings, catalog, hardware, _MIRROR_SIZE)
    return [(classifier, Images(images.store, images.preprocessing, mirror)) for mirror in MIRRORS]


def _names_say_something(recipe: ResolvedRecipe, catalog: Catalog) -> bool:
    """With no class yet, as on the labelling page, later names may."""
    if not (settings := recipe.named):
        return False
    labeled = {catalog.classes[label] for label in np.unique(catalog.labels[catalog.rows("train")]) if label >= 0}
    silent = [name for name in (*catalog.classes, *settings.classes) if not prompt(settings, name)]
    if unknown := sorted(set(silent) & set(settings.classes) - labeled):
        raise UserError(
            f"names.classes: '{unknown[0]}' has no labelled image, and its name does not say what it looks like. "
            "Label one, or describe it, as in classes = { class_3 = 'a cracked tile' }."
        )
    if silent and set(silent) == {*catalog.classes, *settings.classes}:
        notice(
            "The class names say nothing of the images, so names.use has no effect. names.classes can describe them."
        )
        return False
    return True


def _index_of(embeddings: Sequence[Embeddings], mirrored: Sequence[Embeddings], **options: Any) -> PoolIndex:
    """The `mirrored` descriptors together count as much as the first encoder's own. That weakens pose, but keeps it."""

    def read(positions: np.ndarray) -> list[Tensor]:
        first, *others = (one.read(positions) for one in embeddings)
        if mirrored:
            first = (first + sum(one.read(positions).float() for one in mirrored) / len(mirrored)) / 2
        return [first, *others]

    identity = Identity(cache_key(*(one.encoder for one in (*embeddings, *mirrored))), embeddings[0].digests)
    return PoolIndex.build(read, len(embeddings[0]), identity, **options)

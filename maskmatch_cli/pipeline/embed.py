"""From a recipe's encoders to the pool's embeddings, their index, and what class names say of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from maskmatch_cli.cache import cache_key
from maskmatch_cli.console import notice
from maskmatch_cli.data.catalog import Catalog
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.errors import UserError
from maskmatch_cli.models.build import pretrained_classifier
from maskmatch_cli.models.text import TextEncoder
from maskmatch_cli.pipeline.open_data import open_images
from maskmatch_cli.pool.embeddings import Embeddings
from maskmatch_cli.pool.index import Identity, PoolIndex
from maskmatch_cli.pool.label_inference import InferredLabels, infer_labels, spread_labels
from maskmatch_cli.pool.names import Names, prompt
from maskmatch_cli.pool.predictors import Labels
from maskmatch_cli.recipe.schema import SIGLIP, EncoderSettings, ResolvedRecipe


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
    **options: Any,
) -> Pool:
    """`embeddings` are the encoders' if the caller has them. `options` are those of `PoolIndex.build`."""
    wants_names = _names_say_something(recipe, catalog)
    encoders = recipe.warm_start.encoders or [recipe.model]
    embeddings = embeddings or [embed(recipe, settings, catalog, rows, hardware) for settings in encoders]
    index = _index_of(embeddings, **options)
    if not (recipe.named and wants_names):
        return Pool(embeddings, index, None)
    # The image tower has to run anyway, so its descriptors join label inference too.
    tower = embed(recipe, EncoderSettings(**SIGLIP), catalog, rows, hardware)
    own = _index_of([tower], main_only=True, **options)
    graphs = [one.spaces.get("final", one.spaces["all"]).graph for one in (index, own)]
    index.spaces |= {f"siglip/{name}": space for name, space in own.spaces.items()}
    return Pool(embeddings, index, Names(recipe.named, tower.features(), graphs, TextEncoder().encode))


def embed(
    recipe: ResolvedRecipe, settings: EncoderSettings, catalog: Catalog, rows: np.ndarray, hardware: Hardware
) -> Embeddings:
    images, _ = open_images(catalog, recipe.data, settings)
    torch.manual_seed(recipe.seed)  # without pretrained weights, this gives the classifier's random weights
    return Embeddings(
        pretrained_classifier(settings, images.preprocessing, 0).place(hardware.device), images, rows, hardware
    )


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


def _index_of(embeddings: Sequence[Embeddings], **options: Any) -> PoolIndex:
    identity = Identity(cache_key(*(one.encoder for one in embeddings)), embeddings[0].digests)
    return PoolIndex.build(
        lambda positions: [one.read(positions) for one in embeddings], len(embeddings[0]), identity, **options
    )

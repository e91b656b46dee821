"""From a recipe's encoders to the pool's embeddings and their index."""

from collections.abc import Sequence

import numpy as np
import torch

from maskmatch_cli.cache import cache_key
from maskmatch_cli.data.catalog import Catalog
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.models.build import pretrained_classifier
from maskmatch_cli.pipeline.open_data import open_images
from maskmatch_cli.pool.embeddings import Embeddings
from maskmatch_cli.pool.index import PoolIndex
from maskmatch_cli.recipe.schema import ResolvedRecipe


def embed_pool(recipe: ResolvedRecipe, catalog: Catalog, rows: np.ndarray, hardware: Hardware) -> list[Embeddings]:
    """By each of the warm start's encoders, or by the model where it names none."""
    embeddings = []
    for settings in recipe.warm_start.encoders or [recipe.model]:
        images, _ = open_images(catalog, recipe.data, settings)
        torch.manual_seed(recipe.seed)  # without pretrained weights, this gives the classifier's random weights
        encoder = pretrained_classifier(settings, images.preprocessing, 0).place(hardware.device)
        embeddings.append(Embeddings(encoder, images, rows, hardware))
    return embeddings


def index_of(embeddings: Sequence[Embeddings], **options: int) -> PoolIndex:
    key = cache_key(*(one.key for one in embeddings))
    return PoolIndex.build(
        lambda positions: [one.read(positions) for one in embeddings], len(embeddings[0]), key, **options
    )

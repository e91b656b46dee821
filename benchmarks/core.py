"""What a large pool loses because only a core of it forms the graph: EuroSAT's pool, with smaller cores than usual.

    python benchmarks/core.py

It prints the error of the inferred labels on the pool, for the same draws of labels under each core.
"""

import numpy as np

from maskmatch_cli.console import stderr
from maskmatch_cli.data.catalog import build_catalog
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.pipeline.embed import embed
from maskmatch_cli.pipeline.open_data import open_dataset
from maskmatch_cli.pipeline.resolve import resolve
from maskmatch_cli.pool import space
from maskmatch_cli.pool.index import PoolIndex
from maskmatch_cli.pool.label_inference import infer_labels
from maskmatch_cli.pool.predictors import Labels
from maskmatch_cli.recipe.loading import load_recipe

LABELS_A_CLASS, SEEDS = 4, (10, 11, 12)

if __name__ == "__main__":
    stderr.quiet = True
    recipe, hardware = load_recipe("eurosat_20", {"data.labels_per_class": None}), Hardware.choose()
    catalog = build_catalog(recipe.data, 0)
    recipe = resolve(recipe, catalog, hardware)
    pool, classes = open_dataset(catalog, recipe).pool, len(catalog.classes)
    embeddings, truth = embed(recipe, recipe.warm_start.encoders[0], catalog, pool, hardware), catalog.labels[pool]
    for space.LARGEST_CORE in (len(pool), len(pool) // 4, len(pool) // 20):
        index, errors = PoolIndex.build(lambda at: [embeddings.read(at)], len(pool), widest=384), []
        for seed in SEEDS:
            order = np.random.default_rng(seed).permutation(len(pool))
            given = np.sort(np.concatenate([order[truth[order] == c][:LABELS_A_CLASS] for c in range(classes)]))
            inferred = infer_labels(index, Labels(given, truth[given].astype(int), classes)).logits.argmax(1)
            errors.append(f"{(inferred.numpy() != truth).mean():.2%}")
        print(f"A core of {space.LARGEST_CORE:,}: {', '.join(errors)}", flush=True)

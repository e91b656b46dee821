"""Picked against random labels on EuroSAT: the error of the labels inferred from each over the training pool.

python benchmarks/picked_labels.py
"""

import numpy as np

from maskmatch_cli.data.catalog import build_catalog
from maskmatch_cli.data.draws import generator
from maskmatch_cli.data.labels import draw_labeled
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.pipeline.embed import open_pool
from maskmatch_cli.pipeline.resolve import resolve
from maskmatch_cli.pool.label_inference import infer_labels
from maskmatch_cli.pool.picking import Picker
from maskmatch_cli.pool.predictors import Labels
from maskmatch_cli.recipe.loading import load_recipe

if __name__ == "__main__":
    recipe = load_recipe("eurosat_20", {"data.labels_per_class": None})
    catalog = build_catalog(recipe.data, 0)
    pool = catalog.rows("train")
    truth, positions = catalog.labels[pool], np.arange(len(pool))
    hardware = Hardware.choose()
    index = open_pool(resolve(recipe, catalog, hardware), catalog, pool, hardware).index

    for count in (20, 40):
        for seed in (0, 1, 2):
            choices = {
                "picked": Picker(index).choose(count, positions < 0, positions >= 0, seed=seed),
                "random": generator(seed, "pick").permutation(positions)[:count],
                "random by class": draw_labeled(positions, truth, count // 10, seed, shuffle_first=True),
            }
            for name, chosen in choices.items():
                found, labels = np.unique(truth[chosen], return_inverse=True)
                inferred = infer_labels(index, Labels(chosen, labels, len(found)))
                error = (found[inferred.logits.argmax(1)] != truth).mean()
                print(f"{count} labels, seed {seed}, {name}: {error:.2%}, {len(found)} classes", flush=True)

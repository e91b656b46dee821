"""Everything that a sweep needs from the network, fetched ahead so that it can then run offline."""

from typing import Any

from maskmatch_cli.data.catalog import build_catalog
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.models.build import pretrained_classifier
from maskmatch_cli.pipeline.open_data import open_dataset, open_images
from maskmatch_cli.pipeline.resolve import resolve
from maskmatch_cli.pipeline.stages import trial_stages
from maskmatch_cli.recipe.sweep import Sweep


def check_sweep(sweep: Sweep) -> dict[str, Any]:
    """Also decodes the images and builds each method, so that a job array does not fail a run at a time."""
    hardware = Hardware.choose()  # of the machine with the network, which may lack the recipes' device
    recipes = [next(iter(cell.runs.values())) for cell in sweep.cells]
    groups: dict[str, list[Any]] = {}
    for recipe in recipes:
        groups.setdefault(repr([recipe.data, recipe.model, recipe.warm_start.encoders]), []).append(recipe)
    models = set()
    for first, *others in groups.values():
        catalog = build_catalog(first.data, first.seed, first.named_classes)
        recipe = resolve(first, catalog, hardware)
        dataset = open_dataset(catalog, recipe)
        classifier = pretrained_classifier(recipe.model, dataset.images.preprocessing, len(catalog.classes))
        for encoder in recipe.warm_start.encoders:
            pretrained_classifier(encoder, open_images(catalog, recipe.data, encoder)[0].preprocessing, 0)
        for requested in (first, *others):
            trial_stages(resolve(requested, catalog, hardware), dataset, classifier)
        models |= {encoder.weights or encoder.name for encoder in (recipe.model, *recipe.warm_start.encoders)}
    return {"runs": len(sweep.runs), "data": sorted({r.data.source for r in recipes}), "models": sorted(models)}

"""Choosing images to label, and adding them to a labels file."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maskmatch_cli.console import notice, progress
from maskmatch_cli.data.catalog import Catalog, as_catalog
from maskmatch_cli.data.draws import generator
from maskmatch_cli.data.duplicates import repeated
from maskmatch_cli.data.image_table import PICKED, RANDOM, with_own_groups
from maskmatch_cli.data.images import Images
from maskmatch_cli.data.items import Unreadable
from maskmatch_cli.data.near_copies import find_copies
from maskmatch_cli.data.resolver import resolve_images, source_folder
from maskmatch_cli.data.sources.tree import SHEET_SUFFIX
from maskmatch_cli.data.splits import TRAIN
from maskmatch_cli.data.tables.escaping import fits_a_cell
from maskmatch_cli.data.tables.writing import Entry, LabelsFile
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.errors import UserError
from maskmatch_cli.inference.model import Model, load
from maskmatch_cli.outputs import refuse_unwritable
from maskmatch_cli.pipeline.describe import describe_unusable
from maskmatch_cli.pipeline.embed import Pool, open_pool
from maskmatch_cli.pipeline.open_data import open_images
from maskmatch_cli.pipeline.resolve import resolve
from maskmatch_cli.pool.picking import Picker
from maskmatch_cli.pool.predictors import Labels
from maskmatch_cli.recipe.loading import load_recipe
from maskmatch_cli.report.sheet import draw_sheet, sheet_output
from maskmatch_cli.runs.folder import RunFolder

_SHEET_COLUMNS, _SHEET_IMAGES = 10, 400


def pick(
    target: str | Path,
    count: int,
    out: Path,
    run: Path | None = None,
    random: bool = False,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    if out.suffix.lower() != ".csv":
        raise UserError(f"--out {out}: the labels file should end in .csv.")
    if run and random:
        raise UserError("--random ignores every model, so it cannot go with --run. Leave one out.")
    requested = load_recipe(target, overrides)
    data, hardware = requested.data, Hardware.choose(requested.train.device, requested.train.precision)
    refuse_unwritable(out)
    sheet = sheet_output(out.with_name(out.stem + SHEET_SUFFIX))
    # Whatever the tables beside `out` list has been picked before, even if the recipe does not read them.
    table = resolve_images(data, strict=False, also_listing=sorted(out.parent.glob("*.csv")))
    catalog = as_catalog(table, sorted(table.label_names), [], data)
    file = LabelsFile(out, table, source_folder(data), data)
    recipe = resolve(requested, catalog, hardware)
    model = load(run, recipe.train.device) if run else None
    images, unusable = open_images(catalog, data, recipe.model)
    if unusable:
        notice(describe_unusable(table.items.names, unusable))

    summary = RunFolder(run if run.is_dir() else run.parent).read_summary() if run else None
    pool, taken = _candidates(catalog, images, list(unusable), summary["labeled"] if summary else [])
    free = ~taken & np.array([fits_a_cell(name) for name in catalog.names(pool)], bool)
    if count > free.sum():
        raise UserError(f"--count is {count:,}, and only {free.sum():,} images are left to pick. Lower it.")

    if random:
        rows = pool[generator(recipe.seed, "pick").permutation(np.flatnonzero(free))]
        rows = _whole_groups(rows, count, table.group, pool[taken]) if file.holds_out else rows[:count]
    else:
        embedded = open_pool(recipe, catalog, pool, hardware)
        probabilities = _predicted(model, catalog, pool) if model else _inferred(embedded, catalog, file, pool, taken)
        rows = pool[Picker(embedded.index).choose(count, taken, free, probabilities, recipe.seed)]
    with file.lock:
        file.reload()  # so that labels typed in meanwhile are kept
        new = {row: Entry(chosen="" if table.label_of(row) else RANDOM if random else PICKED) for row in rows.tolist()}
        file.write({row: file.entries.get(row, entry) for row, entry in new.items()})
    paths = [file.path_of(row) for row in rows]

    shown = rows[:_SHEET_IMAGES]
    tiles = images.take(shown)[:, images.preprocessing.rgb].permute(0, 2, 3, 1).numpy()
    captions = [f"{posixpath.basename(file.path_of(row))} (row {file.line_of(row)})" for row in shown.tolist()]
    draw_sheet(tiles, captions, min(_SHEET_COLUMNS, len(tiles)), sheet)
    return {"out": str(out), "sheet": str(sheet.path), "paths": paths}


def _candidates(
    catalog: Catalog, images: Images, unusable: list[int], labeled_names: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows to choose among, and a mask of those that are labelled or listed already."""
    pool, has_label = np.setdiff1d(catalog.rows(TRAIN), unusable), catalog.labels >= 0
    if has_label[pool].all():
        notice("Every image has a label from its folder or file. Picking as if none had.")
        has_label[:] = False
    taken = has_label | catalog.images.listed
    taken[[row for name in labeled_names if (row := catalog.images.row_of(name)) is not None]] = True
    # A copy of an image that is labelled, listed or held out is as good as that image.
    copies = find_copies(catalog.source, catalog.items, images.store.index)
    pool = pool[~np.isin(copies[pool], copies[catalog.splits != TRAIN])]
    labeled_first = pool[np.argsort(~has_label[pool], kind="stable")]
    pool = np.sort(labeled_first[~repeated(copies[labeled_first])])
    return pool, np.isin(copies[pool], copies[taken])


def _whole_groups(shuffled: np.ndarray, count: int, groups: np.ndarray, labeled: np.ndarray) -> np.ndarray:
    """At least `count` rows for a held-out set: whole groups, and none that has a training label."""
    free = shuffled[(groups[shuffled] < 0) | ~np.isin(groups[shuffled], groups[labeled])]
    if len(free) < count:
        raise UserError(f"--count is {count:,}, and only {len(free):,} images are in groups without labels. Lower it.")
    # Each image waits for the first of its group, and the last group is finished.
    own = with_own_groups(groups[free])
    turn = np.unique(own, return_index=True)[1][own]
    return free[np.argsort(turn, kind="stable")][: (turn <= np.sort(turn)[count - 1]).sum()]


def _inferred(embedded: Pool, catalog: Catalog, file: LabelsFile, pool: np.ndarray, taken: np.ndarray) -> Tensor | None:
    """The pool's class probabilities from the labels so far and any names, or None until there are two classes."""
    table = catalog.images
    labeled = {at: name for at in np.flatnonzero(taken).tolist() if (name := table.label_of(pool[at]))}
    for at, row in enumerate(pool.tolist()):  # the data may not read the file that is being filled
        if (entry := file.entries.get(row)) and entry.label and not entry.split and not file.holds_out:
            labeled[at] = entry.label
    classes = sorted({*labeled.values(), *(embedded.names.settings.classes if embedded.names else ())})
    if len(classes) < 2:
        return None
    positions, values = np.array(list(labeled), int), np.searchsorted(classes, list(labeled.values()))
    given = Labels(positions, values, len(classes), table.group[pool[positions]], table.chosen[pool[positions]])
    return embedded.infer(classes, given).logits.softmax(1)


def _predicted(model: Model, catalog: Catalog, pool: np.ndarray) -> Tensor:
    probabilities = torch.empty(len(pool), len(model.classes))
    with progress("Classifying", len(pool)) as advance:
        for place, (item, answer) in enumerate(model.outputs(catalog.items[row] for row in pool)):
            if isinstance(answer, Unreadable):
                raise UserError(f"{item.name} {answer}. Name a --run that was trained on such images.")
            probabilities[place] = torch.from_numpy(answer.probabilities)
            advance(place + 1)
    return probabilities

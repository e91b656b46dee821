"""Choosing images to label, and adding them to a labels file."""

import csv
import io
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from maskmatch_cli.console import notice
from maskmatch_cli.data.catalog import as_catalog, list_data
from maskmatch_cli.data.draws import generator
from maskmatch_cli.data.duplicates import repeated
from maskmatch_cli.data.sources.folder import labels_file, relative_path, row_name
from maskmatch_cli.data.sources.table import path_cell, read_table
from maskmatch_cli.data.sources.tree import SHEET_SUFFIX
from maskmatch_cli.engine.hardware import Hardware
from maskmatch_cli.engine.inference import stored_probabilities
from maskmatch_cli.errors import UserError
from maskmatch_cli.features.picking import choose
from maskmatch_cli.features.reduction import reduce
from maskmatch_cli.files import replacing
from maskmatch_cli.recipe.loading import load_recipe
from maskmatch_cli.report.sheet import draw_sheet
from maskmatch_cli.workflows.predict import load
from maskmatch_cli.workflows.prepare import open_images
from maskmatch_cli.workflows.sizing import resolve
from maskmatch_cli.workflows.warm_start import encoder_reader

_FINAL_SHARE = 0.6  # without labels nothing says which descriptors suit the classes, so take the middle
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
    recipe = load_recipe(target, overrides)
    hardware = Hardware.choose(recipe.train.device, recipe.train.precision)
    found = list_data(recipe.data)
    catalog = as_catalog(found, sorted({entry.label for entry in found.entries if entry.label}), recipe.data)
    recipe = resolve(recipe, catalog, hardware)
    model = load(run, recipe.train.device) if run else None
    images, unusable = open_images(catalog, recipe.data, model.checkpoint.recipe.model if model else recipe.model)
    pool = np.setdiff1d(catalog.rows("train"), list(unusable))
    if unusable:
        notice(f"Skipped {len(unusable):,} unreadable images; `maskmatch check` names them.")

    source = Path(recipe.data.source)
    root = source.parent if source.suffix.lower() == ".csv" else source
    folder = root if root.is_dir() and not catalog.published else None
    listed = _listed(out, folder) | (_listed(Path(recipe.data.labels), folder) if recipe.data.labels else set())
    has_label = catalog.labels >= 0
    if has_label[pool].all():
        notice("Every image has a label from its folder or file. Picking as if none had.")
        has_label[:] = False
    spoken_for = has_label | np.array([normalize("NFC", entry.item.name) in listed for entry in found.entries])
    # A copy of an image that is labelled, listed or held out is as good as that image.
    digests = images.digests(np.arange(len(found.entries)))
    pool = pool[~np.isin(digests[pool], digests[catalog.splits != "train"]) & ~repeated(digests[pool])]
    taken = np.isin(digests[pool], digests[spoken_for])
    if count > (~taken).sum():
        raise UserError(f"--count is {count:,}, and only {(~taken).sum():,} images are left to pick. Lower it.")

    if random:
        chosen = generator(recipe.seed, "pick").permutation(np.flatnonzero(~taken))[:count]
    else:
        doubt = 1 - stored_probabilities(model.classifier, images, pool, hardware).max(1) if model else None
        vectors = reduce(encoder_reader(recipe, catalog, pool, hardware), len(pool), _FINAL_SHARE)
        chosen = choose(vectors, count, taken, recipe.seed, doubt)
    rows = pool[chosen]
    names = catalog.names(rows)
    paths = [relative_path(folder / name, out.parent) for name in names] if folder else names
    first_line = _append(out, paths)

    sheet = out.with_name(out.stem + SHEET_SUFFIX)
    tiles = images.take(rows[:_SHEET_IMAGES])[:, images.preprocessing.rgb].permute(0, 2, 3, 1).numpy()
    captions = [f"{posixpath.basename(path)} (row {first_line + n})" for n, path in enumerate(paths[: len(tiles)])]
    draw_sheet(tiles, captions, min(_SHEET_COLUMNS, count), sheet)
    return {"out": str(out), "sheet": str(sheet), "paths": paths}


def _listed(path: Path, folder: Path | None) -> set[str]:
    if not path.exists() or not path.stat().st_size:
        return set()
    table = labels_file(path, folder)
    return {row_name(table, row, folder) for row in table.rows}


def _append(out: Path, paths: list[str]) -> int:
    """Adds blank rows after the file's own bytes, in its columns and dialect. Returns the first one's line."""
    old = (out.read_bytes() if out.exists() else b"") or b"path,label\n"
    table = read_table(old, str(out))
    ending = "\r\n" if b"\r\n" in old else "\n"
    old += b"" if old.endswith((b"\n", b"\r")) else ending.encode()
    added = io.StringIO()
    writer = csv.writer(added, delimiter=table.delimiter, lineterminator=ending)
    for path in paths:
        writer.writerow(path_cell(path) if column == table.path_column else "" for column in range(len(table.header)))
    with replacing(out) as file:
        file.write(old + added.getvalue().encode(errors="backslashreplace"))
    return len(old.splitlines()) + 1

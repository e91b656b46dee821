"""What the page works on: which images, which labels file, and how `train` is told of both."""

import os
from dataclasses import dataclass
from pathlib import Path

from maskmatch_cli.errors import UserError
from maskmatch_cli.outputs import refuse_unwritable
from maskmatch_cli.recipe.loading import load_recipe, parse_overrides
from maskmatch_cli.recipe.schema import Recipe

USUAL_NAME = "labels.csv"


@dataclass(frozen=True)
class Job:
    target: str  # as the user gave it
    assignments: list[str]  # those of --set
    recipe: Recipe
    out: Path

    def train_arguments(self, effort: str, other_tables: bool) -> list[str]:
        """`other_tables` says whether the data has other tables of labels, which ours then replaces."""
        data, assignments = self.recipe.data, list(self.assignments)
        found = not other_tables and self.out == Path(data.source, USUAL_NAME)
        if self.out.exists() and not found and str(self.out) != (data.labels or data.source):
            assignments.append(f"data.labels={self.out}")
        settings = [word for assignment in assignments for word in ("--set", assignment)]
        return [
            "train",
            os.path.join(".", self.target) if self.target[0] == "-" else self.target,
            "--effort",
            effort,
            *settings,
        ]


def plan_job(target: str, out: Path | None, assignments: list[str]) -> Job:
    """Refuses at once if the labels could not be saved."""
    recipe = load_recipe(target, parse_overrides(assignments))
    data = recipe.data
    if data.labels_per_class:
        raise UserError("data.labels_per_class would hide labels from training. Add --set data.labels_per_class=none.")
    if out is None:
        if data.labels or data.source.lower().endswith(".csv"):
            out = Path(data.labels or data.source)
        elif os.path.isdir(data.source):
            out = Path(data.source, USUAL_NAME)
        else:
            raise UserError(f"{target} is not a folder, so name a file for the labels, as in --out labels.csv.")
    out = Path(os.path.abspath(out))
    if out.suffix.lower() != ".csv":
        raise UserError(f"{out}: the page writes labels as CSV. Save it as 'CSV UTF-8', or name a .csv with --out.")
    if data.labels and str(out) != data.labels:
        raise UserError(f"data.labels names {data.labels}, so that is the file to edit. Leave out --out.")
    refuse_unwritable(out)
    folder = next(parent for parent in out.resolve().parents if parent.exists())
    if not (folder.is_dir() and folder.stat().st_mode & 0o222 and os.access(folder, os.W_OK)):
        raise UserError(f"{folder} is read-only, so the labels cannot be saved there. Name another place with --out.")
    return Job(target, assignments, recipe, out)

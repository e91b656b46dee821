"""What the page remembers beside the labels file. Training needs none of it, so the file is safe to delete."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from maskmatch_cli.files import replacing


class Notes(BaseModel):
    classes: list[str] = []  # in the order of their keys, empty ones too
    skipped: list[str] = []  # images, by name
    kept: list[str] = []  # images whose label was reviewed and found right
    history: list[tuple[int, float]] = []  # the number of labels, and the estimated error with that many

    @classmethod
    def read(cls, labels: Path) -> Self:
        """Empty if the file is missing or damaged."""
        try:
            return cls.model_validate_json(_path(labels).read_bytes())
        except (FileNotFoundError, ValidationError):
            return cls()

    def write(self, labels: Path) -> None:
        with replacing(_path(labels)) as file:
            file.write(self.model_dump_json(indent=1).encode())


def _path(labels: Path) -> Path:
    return labels.with_name(f".{labels.name}.page.json")  # hidden, so that it is never read as a table of labels

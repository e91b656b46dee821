"""The recipes that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# The wheel carries recipes/ inside the package; a checkout has it beside the package.
_FOLDER = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent / "recipes"


def bundled_recipes() -> dict[str, Path]:
    paths = sorted(_FOLDER.rglob("*.toml"), key=lambda path: (len(path.parts), path))
    return {path.relative_to(_FOLDER).with_suffix("").as_posix(): path for path in paths}

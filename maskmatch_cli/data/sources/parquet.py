"""Hugging Face image data sets: Parquet shards named after their split, with the files' bytes in a column."""

import json
import re
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from maskmatch_cli.data.items import SPLIT_NAMES, Entry, Item, Listing, Unreadable
from maskmatch_cli.data.limits import check_expansion
from maskmatch_cli.data.sources.npz import label_name
from maskmatch_cli.data.sources.tree import file_stamp
from maskmatch_cli.errors import UserError, first_line

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class")
_lock = Lock()


def list_parquet(paths: list[Path]) -> Listing:
    result = Listing()
    for path in paths:
        try:
            result.entries += _list_shard(path)
        except pa.ArrowException as error:
            raise UserError(f"{path} is not a Parquet file ({first_line(error)}). Download it again.") from None
    return result


def _list_shard(path: Path) -> list[Entry]:
    file, stamp = pq.ParquetFile(path), file_stamp(path)
    groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
    check_expansion(path, sum(group.total_byte_size for group in groups))
    schema = file.schema_arrow
    image_columns = [f.name for f in schema if pa.types.is_struct(f.type) and f.type.get_field_index("bytes") >= 0]
    if not image_columns:
        raise UserError(f"{path} has no image column, only: {', '.join(schema.names)}. Export it with its images.")
    in_folder = path.parent.name.lower() in SPLIT_NAMES
    words = re.split("[^a-z]+", f"{path.stem} {path.parent.name if in_folder else ''}".lower())
    split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "train")
    name = f"{path.parent.name}/{path.name}" if in_folder else path.name
    places = [(group, row) for group, about in enumerate(groups) for row in range(about.num_rows)]
    digits = len(str(len(places)))
    return [
        Entry(
            Item(f"{name}/{n:0{digits}}", f"{stamp}:{n}", _read, (path, stamp, image_columns[0], *place)),
            label,
            split,
        )
        for n, (place, label) in enumerate(zip(places, _labels(file, path), strict=True))
    ]


def _labels(file: Any, path: Path) -> list[str | None]:
    schema = file.schema_arrow
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    named = {key: value["names"] for key, value in features.items() if isinstance(value, dict) and "names" in value}
    column = next((name for name in (*_LABEL_COLUMNS, *named) if name in schema.names), None)
    if column is None:
        return [None] * file.metadata.num_rows
    if pa.types.is_nested(schema.field(column).type):
        raise UserError(f"{path}: column {column} holds several labels an image. Give each image one label.")
    names = {str(number): name for number, name in enumerate(named.get(column, ()))}
    labels = map(label_name, file.read([column])[column].to_pylist())
    return [label and names.get(label, label) for label in labels]


def _read(key: tuple[Path, str, str, int, int]) -> bytes:
    with _lock:  # else every thread would load the same row group
        data = _row_group(*key[:4])[key[4]].as_py()
    if data is None:
        raise Unreadable("the row holds no image bytes, at most a path; name the folder of the images instead")
    return data


@lru_cache(maxsize=4)
def _row_group(path: Path, stamp: str, column: str, group: int) -> Any:
    return pq.ParquetFile(path).read_row_group(group, [column])[column].combine_chunks().field("bytes")

"""A copy of `metrics.jsonl` as TensorBoard events."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from maskmatch_cli.errors import UserError


def require_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise UserError("train.tensorboard needs TensorBoard. Install maskmatch with its extra: '.[tensorboard]'.")


class Events:
    """Starts afresh from `records`, so that a resumed run shows no step twice."""

    def __init__(self, folder: Path, records: list[dict[str, Any]]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        for old in folder.glob("events.out.tfevents.*"):
            old.unlink()
        self._writer = SummaryWriter(str(folder))
        for record in records:
            self.add(record)

    def add(self, record: dict[str, Any]) -> None:
        for key, value in record.items():
            if isinstance(value, float):
                self._writer.add_scalar(f"{record['stage']}/{key}", value, record["step"])

    def close(self) -> None:
        self._writer.close()

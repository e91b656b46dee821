"""The work of `maskmatch predict`: predictions shared among the ranks, copied into folders and counted."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

from maskmatch_cli.console import counted, notice
from maskmatch_cli.data.items import Item, Unreadable
from maskmatch_cli.devices import ranks
from maskmatch_cli.inference.batches import chunk_size
from maskmatch_cli.inference.inputs import find_images
from maskmatch_cli.inference.model import Answer, Model, Policy, Prediction
from maskmatch_cli.inference.scores import wilson_interval
from maskmatch_cli.inference.sorting import Sorter

_FAR_MORE = 0.1  # above the share that was rejected in training


@dataclass
class Counts:
    labels: Counter[str] = field(default_factory=Counter)
    unknown: int = 0
    far: int = 0  # of the readable images, whatever the policy made of them
    unreadable: int = 0

    @property
    def classified(self) -> int:
        return self.labels.total() + self.unknown


def classify(
    model: Model, paths: list[Path], policy: Policy, sort: Path | None, counts: Counts
) -> Iterator[Prediction]:
    """Checks its arguments at once, and adds to `counts` as it goes. Every rank must take all the predictions."""
    items = find_images(paths, model.preprocessing)
    sorter = Sorter(sort, model.classes, paths) if sort else None
    if sorter:
        items = (item for item in items if not (isinstance(item.key, str) and sorter.holds(item.name)))

    def predictions() -> Iterator[Prediction]:
        for item, answer in _shared(model, items):
            prediction = policy.prediction(item.name, answer, model.classes)
            if isinstance(answer, Unreadable):
                notice(f"Cannot read {item.name}: {answer}")
                counts.unreadable += 1
            else:
                counts.labels.update([] if prediction.label is None else [prediction.label])
                counts.unknown += prediction.label is None
                counts.far += answer.unknown
                if sorter and ranks.leads():
                    sorter.copy(item, prediction.label)
            yield prediction

    return predictions()


def closing_lines(model: Model, counts: Counts) -> list[str]:
    by_class = ", ".join(f"{name} ({counts.labels[name]:,})" for name in model.classes if counts.labels[name])
    unknown = f"; {counts.unknown:,} unknown" if counts.unknown else ""
    unreadable = f"; {counts.unreadable:,} could not be read" if counts.unreadable else ""
    lines = [f"Classified {counted(counts.classified, 'image')}{unknown}{unreadable}."]
    if by_class:
        lines.append(f"By class: {by_class}.")
    share, rejection = counts.far / counts.classified, model.checkpoint.rejection
    if (
        rejection
        and counts.far > 2
        and wilson_interval(share, counts.classified)[0] > rejection.training_share + _FAR_MORE
    ):
        lines.append(
            f"{share:.0%} of these images are unlike the training images, of which {rejection.training_share:.0%} "
            "were rejected. If they belong to your classes, label some, add them all, and train again."
        )
    return lines


def _shared(model: Model, items: Iterable[Item]) -> Iterator[tuple[Item, Answer | Unreadable]]:
    """The ranks take turns at the chunks that one process would form, so that each image has the same batch."""
    size = chunk_size(model.preprocessing.image_size, model.hardware)
    for turn in batched(items, size * ranks.count()):
        own = [answer for _, answer in model.outputs(turn[size * ranks.rank() :][:size])]
        yield from zip(turn, (answer for part in ranks.from_all(own) for answer in part), strict=True)

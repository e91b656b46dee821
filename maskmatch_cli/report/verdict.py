"""A few plain sentences on whether a run can be trusted."""

from typing import Any

import numpy as np

from maskmatch_cli.inference.scores import calibration
from maskmatch_cli.report.history import History

# As multiples of an equal share of the images, or of the other classes' rate of acceptance.
_COLLAPSED_BELOW, _STARVED_BELOW, _SWOLLEN_ABOVE = 0.05, 0.25, 3
_ENOUGH_A_CLASS = 8  # with fewer images expected, a class can be absent by chance
_NAMED = 8


def scored(arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray] | None:
    """Probabilities and labels of the test split, or else of the val split."""
    split = next((split for split in ("test", "val") if f"{split}_labels" in arrays), None)
    return (arrays[f"{split}_probabilities"], arrays[f"{split}_labels"]) if split else None


def result_sentences(run: dict[str, Any], arrays: dict[str, np.ndarray]) -> list[str]:
    sentences = [] if run["finished"] else [f"Unfinished: the run is at step {run['step']:,} of {run['stage']}."]
    if held_out := scored(arrays):
        probabilities, labels = held_out
        wrong, split = int((probabilities.argmax(1) != labels).sum()), "test" if "test_labels" in arrays else "val"
        often = "less" if probabilities.max(1).mean() > 1 - wrong / len(labels) else "more"
        sentences += [
            f"The model gets {wrong:,} of {len(labels):,} {split} images wrong: {wrong / len(labels):.2%} error.",
            f"Calibration error is {calibration(*held_out)[0]:.1f} points: it is right {often} often than it claims.",
        ]
        if (rejected := arrays.get(f"{split}_rejected")) is not None:
            sentences.append(f"It rejects {rejected.sum():,} of them as being of no class.")
    elif run["finished"]:
        sentences.append("There is no test set, so no error was measured.")
    return sentences


def assessment_sentences(
    summary: dict[str, Any], pictures_in: str = "`maskmatch report --html FILE` shows them."
) -> list[str]:
    """The estimated error, the labels that look wrong and what would help most, for a run that has them."""
    if not summary.get("advice"):
        return []
    sentences = ["There are too few labels to estimate the error."]
    if estimate := summary["estimated_error"]:
        subject = "Estimated error" if summary["method"] == "frozen" else "Estimated error before fine-tuning"
        interval = f"95% interval {estimate['low']:.1f} to {estimate['high']:.1f}%"
        sentences = [f"{subject}: {estimate['value']:.1f}% ({interval}), from the given labels alone."]
    if (tuning := summary.get("fine_tuning")) and not tuning["kept"]:
        sentences.insert(
            0,
            f"Fine-tuning made the model worse: of {tuning['images']:,} images checked it broke "
            f"{tuning['broken']:,} and mended {tuning['mended']:,}. The model from before it was kept instead. "
            "Try a lower optimizer.lr.",
        )
    if suspects := summary["suspect_labels"]:
        sentences.append(f"Given labels that look wrong: {len(suspects):,}. {pictures_in}")
    if foreign := summary.get("foreign_images"):
        sentences.append(
            f"Unlabelled images that seem to be of no class, not learnt from: {len(foreign):,}. {pictures_in}"
        )
    if missed := summary.get("missed_classes"):
        sentences.append(
            f"No label is near {len(missed[0]):,} similar images, such as {missed[0][0]}. They may be a class that you "
            f"missed. {pictures_in}"
        )
    return [*sentences, f"What would help most: {summary['advice']}"]


def class_warnings(history: History, arrays: dict[str, np.ndarray], classes: list[str], batch: int) -> list[str] | None:
    """None if too few images have been seen to tell."""

    def about(mask: np.ndarray, text: str) -> list[str]:
        names = [f"“{classes[c]}”" for c in np.flatnonzero(mask)]
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        return [text.format(", ".join(names[:_NAMED]) + more)] if names else []

    # The model's verdicts on images whose labels it has not been given.
    count, predicted, accepted = len(classes), history.late("class_predicted"), history.late("class_accepted")
    late_images = history.records[-1]["step"] * batch / 5 if predicted is not None else 0
    votes = late_images * predicted if predicted is not None else np.zeros(count)
    if "sample_labels" in arrays:
        votes += np.bincount(arrays["sample_probabilities"][arrays["sample_labels"] < 0].argmax(1), minlength=count)
    if held_out := scored(arrays):
        votes += np.bincount(held_out[0].argmax(1), minlength=count)
    if votes.sum() < _ENOUGH_A_CLASS * count:
        return None
    shares = count * votes / votes.sum()
    collapsed = shares < _COLLAPSED_BELOW
    warnings = about(collapsed, "Collapsed: almost no image is taken for {}. Unless it is that rare, label more of it.")
    swollen = shares > min(_SWOLLEN_ABOVE, 0.9 * count)
    warnings += about(swollen, "Far more than an equal share of the images is taken for {}. Is it that common?")
    if predicted is not None and accepted is not None:
        starved = (accepted < _STARVED_BELOW * accepted.sum() * predicted) & ~collapsed
        starved &= late_images * predicted * accepted.sum() >= _ENOUGH_A_CLASS
        warnings += about(starved, "Starved: few pseudo-labels of {} pass the threshold. Label more of it.")
    return warnings

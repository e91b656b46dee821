"""The files of a run folder: checkpoint, recipe, metrics, summary."""

"""The upper bound. Its recipe ignores `data.labels_per_class`, so that no label of the pool is hidden."""

from maskmatch_cli.methods.supervised import Supervised

METHOD = Supervised

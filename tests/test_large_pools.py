"""Pools that outgrow the graph's core, and pools that gain images."""

import numpy as np
import pytest
import torch
from test_label_inference import blobs, drawn, error

from maskmatch_cli.pool import index, space
from maskmatch_cli.pool.index import Identity, PoolIndex
from maskmatch_cli.pool.label_inference import infer_labels
from maskmatch_cli.pool.picking import Picker
from maskmatch_cli.pool.predictors import spread


def test_labels_outside_the_core_teach_as_well(monkeypatch):
    monkeypatch.setattr(space, "LARGEST_CORE", 300)
    descriptors, truth = blobs([900, 400, 200], 0.25)
    pool = PoolIndex.build(lambda at: [descriptors[at]], len(truth))
    graph = pool.spaces["all"].graph
    outside = np.setdiff1d(np.arange(len(truth)), graph.core)
    labels = drawn(truth[outside], 3)
    inferred = infer_labels(pool, labels._replace(positions=outside[labels.positions]))
    assert len(graph.degree) == 300 and error(inferred.logits, truth) < 0.03
    np.testing.assert_allclose(graph.smooth(np.ones((len(truth), 1), np.float32), 0.8, 3), 1, atol=1e-5)
    nobody = np.zeros(len(truth), bool)
    assert set(truth[Picker(pool).choose(6, nobody, ~nobody)]) == {0, 1, 2}


def test_an_image_outside_the_core_is_judged_by_its_own_vector_before_its_neighbours(monkeypatch):
    monkeypatch.setattr(space, "LARGEST_CORE", 300)
    descriptors, truth = blobs([500, 500, 500], 0.25)
    own = PoolIndex.build(lambda at: [descriptors[at]], len(truth)).spaces["all"]
    own.graph.outer.indices = np.random.default_rng(0).permutation(own.graph.outer.indices)  # misleading neighbours
    labels = drawn(truth[own.graph.core], 9)
    (scores,) = spread(own, labels._replace(positions=own.graph.core[labels.positions]), [True])
    assert error(scores.pool, truth) < 0.03


@pytest.fixture
def build(monkeypatch):
    """Indexes some of 1,000 images, and says which of them it read."""
    monkeypatch.setattr(index, "_EXTENDED_FROM", 100)
    descriptors, truth = blobs([500, 300, 200], 0.25)

    def run(rows):
        seen = set()

        def read(positions):
            seen.update(rows[positions].tolist())
            return [descriptors[rows[positions]]]

        return (
            PoolIndex.build(read, len(rows), Identity("blobs", rows.astype(np.uint64))),
            seen - {rows[0]},
            truth[rows],
        )

    return run


def test_new_images_alone_are_read(build):
    everything, new = np.arange(1000), np.arange(5, 1000, 10)
    before = build(np.setdiff1d(everything, new))[0]
    after, seen, truth = build(everything)
    assert seen == set(new) and error(infer_labels(after, drawn(truth, 9)).logits[new], truth[new]) < 0.03
    assert torch.equal(after.spaces["all"].smoothed[np.setdiff1d(everything, new)], before.spaces["all"].smoothed)


@pytest.mark.parametrize("earlier", [np.arange(1000), np.arange(0, 900, 2)])
def test_no_index_is_extended_that_has_other_images_or_far_fewer(build, earlier):
    build(earlier)
    assert len(build(np.arange(900))[1]) == 899

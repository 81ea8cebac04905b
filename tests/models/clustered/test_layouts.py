"""Padding of clusters into rectangular layouts."""

import numpy as np

from atrisk.models.clustered.layouts import build_layouts


def test_large_cluster_gets_separate_layout():
    codes = np.r_[np.arange(20_000).repeat(2), np.full(3000, 20_000)]
    layouts = build_layouts({"id": codes}, np.ones(len(codes), bool))
    assert [layout.row_indices.shape for layout in layouts] == [(2, 20_000), (3000, 1)]

"""Metrics of identities over a sequence: IDF1 (Ristani et al.) and HOTA (Luiten et al.)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from udet_ros.utils.arrays import Floats, Ints

MIN_OVERLAP = 0.5
_HOTA_OVERLAPS = np.arange(1, 20) / 20


class Pairing(NamedTuple):
    """One frame's L labelled identities, its N reported ones, and their L x N IoUs."""

    truths: Ints
    ids: Ints
    overlaps: Floats


def identity_metrics(sequences: Sequence[Sequence[Pairing]]) -> dict[str, float]:
    """Return IDF1 and HOTA in percent, pooled over the sequences."""
    total = sum(len(frame.truths) + len(frame.ids) for frames in sequences for frame in frames)
    identified, (matches, association) = 0.0, np.zeros((2, len(_HOTA_OVERLAPS)))
    for frames in sequences:
        truth_counts = np.bincount(np.concatenate([frame.truths for frame in frames]), minlength=1)
        id_counts = np.bincount(np.concatenate([frame.ids for frame in frames]), minlength=1)
        lengths = truth_counts[:, None] + id_counts
        together, shares = np.zeros((2, *lengths.shape))
        for truths, ids, overlaps in frames:
            together[np.ix_(truths, ids)] += overlaps > MIN_OVERLAP
            rivals = overlaps.sum(axis=0) + overlaps.sum(axis=1, keepdims=True) - overlaps
            shares[np.ix_(truths, ids)] += overlaps / np.maximum(rivals, 1e-9)
        identified += together[linear_sum_assignment(together, maximize=True)].sum()

        alignments = shares / np.maximum(lengths - shares, 1e-9)
        matched = np.zeros((len(_HOTA_OVERLAPS), *lengths.shape))
        for truths, ids, overlaps in frames:
            gains = alignments[np.ix_(truths, ids)] * overlaps
            rows, columns = linear_sum_assignment(gains, maximize=True)
            close = overlaps[rows, columns] >= _HOTA_OVERLAPS[:, None]
            matched[:, truths[rows], ids[columns]] += close
        matches += matched.sum(axis=(1, 2))
        association += (matched**2 / np.maximum(lengths - matched, 1)).sum(axis=(1, 2))
    return {
        "IDF1": 200 * identified / total,
        "HOTA": 100 * float(np.sqrt(association / (total - matches)).mean()),
    }

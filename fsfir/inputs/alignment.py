"""Alignment of the response, weights, covariates, groups and offset with the curves."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fsfir.inputs.sampling_design import SamplingDesign
from fsfir.utils.arrays import Array
from fsfir.utils.frames import to_pandas
from fsfir.utils.validation import find_row_order, is_default_index, require_length


@dataclass(eq=False)
class RowAlignment:
    """Aligns other inputs with the curves: by label where both have labels, else by position."""

    n_rows: int
    labels: pd.Index | None
    kept_rows: Array | None = None  # the indices of the rows in the fit, if some are excluded

    def align_rows(self, container: Any, name: str) -> Any:
        """Return `container` in the curves' row order, as pandas if it is another library's."""
        if container is None:
            return None
        container, labels = _load_with_labels(container)
        if getattr(container, "shape", None) == ():
            raise ValueError(f"{name} must have one entry for each curve, not a single value.")
        require_length(len(container), self.n_rows, name)
        if labels is None:
            return container
        if self.labels is None:  # unlabeled curves take the labels of the first labeled input
            self.labels = None if is_default_index(labels) else labels
            return container
        order = find_row_order(labels, self.labels, name)
        if order is None:
            return container
        return container.iloc[order] if hasattr(container, "iloc") else container[order]

    def align_vector(self, container: Any, name: str) -> Any:
        """Like `align_rows`, but a frame of one column becomes that column."""
        aligned = self.align_rows(container, name)
        if isinstance(aligned, pd.DataFrame) and aligned.shape[1] == 1:
            return aligned.iloc[:, 0]
        return aligned

    def get_row_names(self) -> pd.Index:
        """Return the label, or else the position, of each row in the fit."""
        labels = pd.RangeIndex(self.n_rows) if self.labels is None else self.labels
        return labels if self.kept_rows is None else labels[self.kept_rows]

    def build_sampling_design(self, groups: object) -> SamplingDesign:
        """Build the design of the rows in the fit, with `groups` as the clusters."""
        if groups is None:
            return SamplingDesign(len(self.get_row_names()))
        group_labels = np.asarray(replace(self).align_vector(groups, "groups"))
        if group_labels.ndim != 1 or pd.isna(group_labels).any():
            raise ValueError("groups must give one label, not missing, for each curve.")
        if self.kept_rows is not None:
            group_labels = group_labels[self.kept_rows]
        cluster_ids, distinct_labels = pd.factorize(group_labels, sort=True)
        if len(distinct_labels) < 2:
            raise ValueError("groups has a single group. Resampling needs several, ideally 20.")
        return SamplingDesign(len(cluster_ids), cluster_ids, cluster_sources=("groups",))


def _load_with_labels(container: Any) -> tuple[Any, pd.Index | None]:
    """Return `container` in memory, and its row labels if it has any."""
    if isinstance(container, pd.Series | pd.DataFrame):
        return container, container.index
    is_lazy = hasattr(container, "npartitions")  # a Dask array or frame
    container = to_pandas(container.compute() if is_lazy else container)
    if isinstance(container, pd.Series | pd.DataFrame):
        # Conversion adds a default index to unlabeled rows, and Dask adds one to each partition.
        index = container.index
        is_positional = is_default_index(index) or (is_lazy and not index.is_unique)
        return container, None if is_positional else index
    if not hasattr(container, "shape") and not isinstance(container, list | tuple):
        return np.asarray(container), None
    sample_names = getattr(container, "sample_names", (None,))
    return container, None if None in sample_names else pd.Index(sample_names)

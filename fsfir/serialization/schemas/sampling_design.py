"""The schema of the sampling design."""

from typing import get_args

from fsfir.inputs.sample import SAMPLING_OPTIONS
from fsfir.inputs.sampling_design import ClusterSource, SamplingDesign
from fsfir.serialization.schema import RecordSchema
from fsfir.serialization.schemas.curves import are_valid_indices

SCHEMAS = [
    RecordSchema(
        "sampling plan",
        SamplingDesign,
        {
            "count:n_rows": "count",
            "units:cluster_ids": ("wholes[_]", None),
            "correlation:intraclass_correlation": "number",
            "serial:is_serial": "flag",
            "leak:variance_inflation_factor": "number",
            "reason:legacy_reason": "text",
            "sampling": set(SAMPLING_OPTIONS),
            "cluster_sources": [set(get_args(ClusterSource))],
            "serial_subject_ids": ("wholes[_]", None),
            "residual_intraclass_correlation": "number",
            "autocorrelation": "number",
        },
        is_consistent=lambda design: all(
            ids is None or (len(ids) == design.n_rows and are_valid_indices(ids, design.n_rows))
            for ids in (design.cluster_ids, design.serial_subject_ids)
        ),
        added={
            3: {
                "sampling": "auto",
                "cluster_sources": {"tuple": []},
                "serial_subject_ids": None,
                "residual_intraclass_correlation": 0.0,
                "autocorrelation": 0.0,
            }
        },
    ),
]

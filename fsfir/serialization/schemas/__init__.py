"""The schema of every kind of record in the newest format.

Stored names never change. When a class changes, its schema maps the stored record to it.
"""

from fsfir.serialization.schemas import (
    curves,
    estimators,
    inputs,
    labels,
    members,
    model,
    prediction,
    reduction,
    sampling_design,
    scikit_fda,
)

SCHEMAS = [
    schema
    for module in (
        labels,
        scikit_fda,
        curves,
        inputs,
        sampling_design,
        model,
        reduction,
        members,
        prediction,
        estimators,
    )
    for schema in module.SCHEMAS
]

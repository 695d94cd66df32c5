"""The family of a response, and the response as that family encodes it."""

import numpy as np

from fsfir.inputs.responses import Response
from fsfir.model.families.base import Family
from fsfir.model.families.cox import Cox
from fsfir.model.families.discrete import Multinomial, Ordinal, Poisson
from fsfir.model.families.gaussian import Gaussian
from fsfir.utils.arrays import Array


def encode_response(
    response: Response, weights: Array, offset: Array, is_robust: bool, subject_ids: Array | None
) -> tuple[Family, Array]:
    """With `is_robust`, a numeric response may get heavy-tailed errors."""
    if response.family == "cox":
        return Cox(), response.values
    if response.family == "poisson":
        return Poisson(), response.values
    if response.classes is None:
        values = response.values - offset[:, None]
        return Gaussian.encode(values, weights, response.kind == "curve", is_robust, subject_ids)
    if response.family == "ordinal":
        return Ordinal.from_codes(response.codes, weights, len(response.classes)), response.values
    # The contrasts follow the classes' content, so that their names change no result.
    codes = response.canonical_codes
    class_order = np.empty(codes.max() + 1, np.intp)
    class_order[codes] = response.codes
    return Multinomial(class_order, len(response.classes)), codes[:, None].astype(float)

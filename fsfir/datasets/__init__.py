"""Embedded data and simulation models."""

from fsfir.datasets.embedded import load_bike_sharing, load_tecator
from fsfir.datasets.models import MODELS, make_model

__all__ = ["MODELS", "load_bike_sharing", "load_tecator", "make_model"]

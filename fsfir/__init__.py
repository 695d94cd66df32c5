"""Functional sufficient dimension reduction.

Public names load on first use, because importing scikit-fda takes seconds.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

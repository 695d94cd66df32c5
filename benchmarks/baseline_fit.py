"""Fit FSFIR() of another checkout, for the studies' --baseline option.

The argument is the checkout, which must be on PYTHONPATH. Standard input has a pickled list of
(X, y), and standard output receives the pickled list of their `directions_`.
"""

import pickle
import sys
import warnings
from pathlib import Path

import fsfir

if __name__ == "__main__":
    if not Path(fsfir.__file__).is_relative_to(sys.argv[1]):
        sys.exit(f"--baseline {sys.argv[1]} has no fsfir package: imported {fsfir.__file__}.")
    warnings.simplefilter("ignore")
    samples = pickle.load(sys.stdin.buffer)
    pickle.dump([fsfir.FSFIR().fit(X, y).directions_ for X, y in samples], sys.stdout.buffer)

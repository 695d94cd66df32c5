from . import datasets as datasets
from .files.reader import read_curves as read_curves
from .operators.mddm import mddm as mddm
from .ridge import RidgeApproximation as RidgeApproximation
from .ridge import approximate_ridge as approximate_ridge

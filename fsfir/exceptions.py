"""Warning categories, for use with ``warnings.filterwarnings``."""


class NoDependenceWarning(UserWarning):
    """No dependence was detected, so the one direction that the fit returns may be noise."""


class WildCurveWarning(UserWarning):
    """The fit excluded outlying curves that the other rows contradict, as data errors."""


class RowsLeftOutWarning(UserWarning):
    """The reader skipped rows of a file that are not curves, such as units or totals."""

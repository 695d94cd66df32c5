"""The stacked predictors: base learners are cross-validated, then averaged."""

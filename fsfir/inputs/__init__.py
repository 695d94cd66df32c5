"""The one input layer: curves, response, weights and covariates, checked and paired."""

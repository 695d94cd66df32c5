"""The index model: one penalized likelihood for the directions, the link and the covariates."""

"""Choosing m, d and the ridge. Everything here works on arrays."""

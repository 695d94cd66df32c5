"""Tests, bands, rates and checks. Everything here works on arrays."""

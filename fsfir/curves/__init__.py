"""Curves as rows of coordinates, and the steps that turn them into FPCA scores."""

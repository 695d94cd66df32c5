"""Distributions of the response. Each supplies its score and information; one solver serves all."""

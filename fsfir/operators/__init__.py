"""The m x m matrices whose leading eigenvectors give the directions. They work on arrays."""

"""The scikit-learn reducers, and the functions that take curves."""

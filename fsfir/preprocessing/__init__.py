"""From a sample to its scores: FPCA, outliers and the sampling design."""

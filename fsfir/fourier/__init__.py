"""Takhanov's Fourier scheme: its network, solvers and model selection.

- `network`: the data, the one-layer network and the ridge function g(B'x)
- `alternating`: Takhanov's Algorithm 3
- `profiled`: the default first stage: L-BFGS with the projector profiled out
- `refinement`: the default second stage: Levenberg-Marquardt at an infinite penalty
- `search`: starting values, and the sequence of stages
- `problem`: FPCA scores and a response as the network's inputs and targets; `FourierSDR`
- `selection`: m and d by held-out error
- `approximation`: `approximate_ridge`, for a function that can be evaluated

References
----------
Takhanov, R. Fourier analysis perspective for sufficient dimension reduction problem.
"""

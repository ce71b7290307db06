"""Recurrent networks and their training loop.

A network runs on the numba kernels in `cpu` or on torch.nn's cuDNN cells on a GPU, with the same weights.
`inference` needs only the kernels, so that forecasting does not import torch.
"""

"""Recurrent networks and baselines behind the `Forecaster` interface. `catalogue.MODELS` lists them by name."""

"""Converts clean bars to model inputs: features, labels, date splits, scalers and stationarity tests."""

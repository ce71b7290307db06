"""Backtests, model comparison, hyperparameter tuning and paper reproduction."""

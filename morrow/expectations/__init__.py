"""Data validation with Great Expectations: suites for sources, bars, features and forecasts."""

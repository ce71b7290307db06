"""Model evaluation: metrics, statistical tests, model selection and monitoring of live forecasts."""

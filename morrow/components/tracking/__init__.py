"""MLflow runs, model packaging and the model registry. `database` and `registry_state` import MLflow only on demand."""

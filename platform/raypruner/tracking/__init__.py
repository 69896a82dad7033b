"""MLflow: runs, curves and the registry of heads."""

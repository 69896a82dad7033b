"""From hidden states to pruned text. Imports neither Ray nor MLflow."""

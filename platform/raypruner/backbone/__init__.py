"""From steps to hidden states. Needs only torch and transformers."""

"""From line scores to pruned text, and the policy that says when an output is replaced."""

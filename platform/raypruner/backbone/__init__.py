"""From steps to hidden states: the prompts, and the engines that run them."""

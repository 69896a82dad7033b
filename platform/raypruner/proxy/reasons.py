"""Plain words for what became of an output, and for why a request was not pruned."""

# Each follows a count of outputs, or stands alone beside one output.
OUTCOMES = {
    "pruned": "pruned",
    "kept": "judged to be needed in full",
    "short": "too short to prune",
    "exempt_tool": "from a tool that the settings exempt",
    "exempt_path": "of a file that the settings exempt",
    "no_way_back": "with no way for the agent to get hidden lines back",
    "pruned_elsewhere": "already pruned by another tool",
    "too_large": "too large to score",
    "unknown_tool": "from a tool that raypruner does not know",
    "person": "written by a person",
    "instructions": "holding instructions",
    "plan": "holding a plan",
    "report": "holding another agent's report",
    "ticket": "holding an issue or a review",
    "fetched": "fetched back through a marker",
    "reread": "asked for again after pruning",
    "first_read": "not yet read by the model",
    "unseen": "sent before the proxy saw the run",
    "bound_thinking": "unchangeable once this model has answered; use the default timing",
    "threshold_zero": "kept by a threshold of 0",
    "off": "sent with pruning switched off",
    "late": "not scored in time",
    "deadline": "not scored in time",
    "overloaded": "turned away by a full queue",
    "other_head": "scored by a head that has since been swapped",
    "store_error": "not pruned because the store failed",
    "store_full": "not pruned because the store is full",
    "error": "not pruned because scoring failed",
}

# Each follows a count of requests.
PROBLEMS = {
    "off": "had pruning switched off by the header x-raypruner",
    "not_json": "could not be read as a JSON object",
    "compressed": "came in a compression that raypruner cannot read",
    "too_deep": "held JSON that is nested too deeply",
    "too_large": "went on unread for being over max_body_mb",
    "signed": "came signed, so that any change would be refused; use a bearer token",
    "error": "went on whole after an error in raypruner",
    "unknown_route": "went to a route that is not a chat API that raypruner reads",
    "no_messages": "held no messages in a shape that raypruner reads",
    "stateful": "left the history with the provider, where it cannot be pruned",
    "unreachable": "could not reach the provider",
}

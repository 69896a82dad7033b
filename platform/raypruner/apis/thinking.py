from raypruner.apis.anthropic_messages import THINKING_REFUSAL
from raypruner.apis.conversation import Conversation

REFUSAL, has_bound_thinking = THINKING_REFUSAL, Conversation.has_bound_thinking

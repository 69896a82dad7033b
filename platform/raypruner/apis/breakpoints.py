from raypruner.apis.conversation import Conversation, Output
from raypruner.apis.openai_chat import OPENAI_MARK as OPENAI_MARK


def move_anthropic_breakpoints(conversation: Conversation, unstable: Output) -> bool:
    return conversation.keep_cache_warm(unstable, False).changed


def add_openai_breakpoints(conversation: Conversation) -> bool:
    return conversation.keep_cache_warm(None, True).marked

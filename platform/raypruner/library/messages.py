"""`prune_messages`: the proxy's policy, applied to a list of messages."""

import json
import logging
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from cachetools import LRUCache, cached
from cachetools.func import ttl_cache
from pydantic import BaseModel, Field

from raypruner.apis.conversation import Conversation
from raypruner.logs.step import Step
from raypruner.proxy.ledger import Ledger, StoredMemory
from raypruner.proxy.store import StoreSettings, open_store
from raypruner.pruning.policy import Policy, PolicySettings
from raypruner.pruning.pruner import Pruned, Pruner
from raypruner.support.errors import UserError
from raypruner.support.settings import parse_settings
from raypruner.tracking.prune_settings import PruneSettings

logger = logging.getLogger(__name__)
_TIDY_S = 60


class LibrarySettings(PruneSettings, PolicySettings):
    store: StoreSettings = Field(default_factory=StoreSettings)
    originals: bool = False
    """The agent's tools run on this machine, so they can read an original from a private file."""


def prune_messages(messages: Sequence[Any], *, model: str = "", system: Any = None, **settings: Any) -> list[Any]:
    """Return OpenAI's or Anthropic's messages with their tool outputs pruned. `messages` is left as it is.

    Call it with the whole, unpruned history before each request. An output gets the same bytes every time, in any
    process that shares the store. `model` decides the prices, and whether the history may change.
    """
    if isinstance(messages, str | bytes | Mapping):
        raise UserError("messages: expected a list of messages")
    items = _plain(list(messages))
    is_responses = any(isinstance(item, dict) and str(item.get("type")).endswith("_call_output") for item in items)
    body = {"model": model, "input" if is_responses else "messages": _plain(items)}
    conversation = Conversation(body | ({"system": _plain(system)} if system else {}))
    _loaded(parse_settings(LibrarySettings, settings)).rewrite(conversation)
    return [given if old == new else new for given, old, new in zip(messages, items, conversation.items, strict=True)]


class _Loaded:
    def __init__(self, settings: LibrarySettings) -> None:
        self._pruner = Pruner.load(settings.saved_head(), settings.guards, settings.target())
        self._ledger, self._lock = Ledger(open_store(settings.store)), threading.Lock()
        files = self._ledger.files if settings.originals else None
        self._policy = Policy(settings, self._pruner.reason_to_skip, settings.guards, files, catches_up=True)
        self._tidy_now_and_then = ttl_cache(ttl=_TIDY_S)(self._ledger.tidy)

    def rewrite(self, conversation: Conversation) -> None:
        self._tidy_now_and_then()
        rewrite = self._policy.apply(conversation, StoredMemory(self._ledger, None), self._choose)
        rewrite.keep_cache_warm(may_add_marks=False)

    def _choose(self, step: Step) -> Pruned:
        try:
            with self._lock:  # a backbone serves one thread
                deadline = time.monotonic() + self._policy.settings.max_wait_s
                return self._pruner.prune(step, should_stop=lambda: time.monotonic() > deadline)
        except TimeoutError:
            return Pruned.whole(step.output, "late")
        except Exception as error:
            logger.error("an output stays whole, since pruning failed with %s", type(error).__name__)
            return Pruned.whole(step.output, "error")


@cached(LRUCache(4), lambda settings: json.dumps(settings.model_dump(mode="json")), threading.Lock())
def _loaded(settings: LibrarySettings) -> _Loaded:
    return _Loaded(settings)


def _plain(value: Any) -> Any:
    """Copy a value. The SDKs give their messages and blocks as pydantic models, which become dictionaries."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_none=True, warnings=False)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value

"""Answering chat requests in turn on one thread, and reading their new tool outputs from the same prefill."""

import asyncio
import logging
import threading
from collections.abc import AsyncGenerator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoTokenizer

from raypruner.backbone.engine import ShouldStop, never, raise_if
from raypruner.backbone.torch_engine.loading import loading
from raypruner.backbone.torch_engine.prefill import FEATURE_DTYPE, Backbone
from raypruner.generation.chat_prompt import ChatPrompt, ChatPromptBuilder, Span
from raypruner.generation.model import LanguageModel
from raypruner.generation.reply import Reply
from raypruner.generation.request import ChatRequest
from raypruner.generation.wire import Chunks, Refusal
from raypruner.heads.network import HeadScorer
from raypruner.heads.saved_head import SavedHead
from raypruner.heads.scorer import Reading
from raypruner.support.errors import UserError

# For a request that sets no limit. Everyone waits behind a model that has begun to repeat itself.
DEFAULT_REPLY_TOKENS = 4096
# Enough to hold the opening of the model's turn, which the parser has to see.
_PARSER_TOKENS = 256
logger = logging.getLogger(__name__)
MAX_WAITING = 32


class ChatEngine:
    """Generates on one thread. It loads the rest of the backbone for the first request that it does not refuse."""

    def __init__(self, saved: SavedHead, scorer: HeadScorer, backbone: Backbone) -> None:
        assert saved.backbone
        self._config, self._scorer, self._backbone = saved.backbone, scorer, backbone
        # A head that was trained on a short context would misread states that have seen the whole history.
        self._reads_prefill = saved.context.mode == "history"
        with loading(self._config):
            self._tokenizer = AutoTokenizer.from_pretrained(self._config.model, **self._config.source())
            shape = AutoConfig.from_pretrained(self._config.model, **self._config.source()).get_text_config()
        self._window: int = getattr(shape, "max_position_embeddings", saved.context.max_tokens)
        self.prompts = ChatPromptBuilder(self._tokenizer, scorer.prompts.tokens)
        self.name = Path(self._config.model).name if Path(self._config.model).is_dir() else self._config.model

    @cached_property
    def language_model(self) -> LanguageModel:
        try:
            return LanguageModel(self._config, self._backbone)
        except UserError as error:
            raise Refusal(f"the hosted backbone cannot generate: {error}", 501) from None

    def answer(
        self,
        request: ChatRequest,
        outputs: Mapping[int, str],
        emit: Callable[[dict[Any, Any]], None],
        caller: str = "",
        should_stop: ShouldStop = never,
    ) -> None:
        """Emit the readings, by message, of those `outputs` that the prefill could give; then the chunks."""
        prompt = self._prompt(request, outputs)
        model, length = self.language_model, len(prompt.tokens)
        spans = prompt.spans if self._reads_prefill and model.prefixes else {}
        start = min((span.start for span in spans.values()), default=length - 1)
        cache, hidden, reused = model.prefill(prompt.tokens, start, prompt.marks, caller, should_stop)
        emit(self.read(outputs, spans, hidden, start))
        del hidden

        chunks = Chunks(self.name)
        emit(chunks.delta({"role": "assistant", "content": ""}))
        reply = Reply(
            request,
            partial(self.prompts.dialect.parser, tools=request.offered_tools()),
            prompt.tokens[-_PARSER_TOKENS:].tolist(),
            {*model.end_tokens(), self._tokenizer.eos_token_id},
            lambda delta: emit(chunks.delta(delta)),
        )
        limit = min(request.max_completion_tokens or request.max_tokens or DEFAULT_REPLY_TOKENS, self._window - length)

        def add(token: int) -> bool:
            raise_if(should_stop)
            return reply.add(token)

        model.generate(prompt.tokens, cache, limit, request, add, caller)
        emit(chunks.delta({}, reply.finish()))
        emit(chunks.usage(length, reused, len(reply.tokens)))

    def read(
        self, outputs: Mapping[int, str], spans: Mapping[int, Span], parts: list[Tensor], start: int
    ) -> dict[int, Reading]:
        """`parts` hold the head's layer from token `start` on. A failing head never costs the answer."""
        readings = {}
        try:
            hidden = torch.cat(parts).to(FEATURE_DTYPE) if spans else torch.empty(0)
            for index, span in spans.items():
                own = hidden[span.start - start :][: len(span.token_lines)]
                readings[index] = self._scorer.read_hidden(outputs[index], own, torch.from_numpy(span.token_lines))
        except Exception as failure:
            logger.error("reading the prefill failed with %s", type(failure).__name__)
        return readings

    def _prompt(self, request: ChatRequest, outputs: Mapping[int, str]) -> ChatPrompt:
        if request.offered_tools() and not self.prompts.dialect.calls_tools:
            raise Refusal(
                f"tools: {self.name} has no tool-call syntax that raypruner can read. Give `raypruner serve` an "
                "--upstream, or a head whose backbone calls tools, as in the recipe `granite`"
            )
        prompt = self.prompts.build(request, outputs)
        if len(prompt.tokens) >= self._window:
            # Agents and their libraries look for OpenAI's words, and then shorten the history.
            raise Refusal(
                f"This model's maximum context length is {self._window} tokens; the prompt has {len(prompt.tokens)}",
                code="context_length_exceeded",
            )
        return prompt


class ChatHost:
    """Hosts the backbone of one head as a chat model, which is loaded for the first request."""

    def __init__(self, saved: SavedHead, scorer: HeadScorer) -> None:
        self._saved, self._scorer = saved, scorer
        self._thread = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(torch.get_num_threads(),))
        self._admitted = 0

    @cached_property
    def engine(self) -> ChatEngine:
        if not isinstance(self._scorer.engine, Backbone):
            raise Refusal("a sharded backbone does not generate; give `raypruner serve` an --upstream", 501)
        return ChatEngine(self._saved, self._scorer, self._scorer.engine)

    async def answer(
        self, body: Mapping[str, Any], outputs: Mapping[int, str], caller: str = ""
    ) -> AsyncGenerator[dict[Any, Any], None]:
        """Yield the events of `ChatEngine.answer`. A Refusal comes before the first, or not at all."""
        request = ChatRequest.parse(body)
        if self._admitted > MAX_WAITING:
            raise Refusal(f"{MAX_WAITING} requests are waiting for the model already", 503)
        loop, left = asyncio.get_running_loop(), threading.Event()
        events: asyncio.Queue[dict[Any, Any] | None] = asyncio.Queue()

        def emit(event: dict[Any, Any]) -> None:
            loop.call_soon_threadsafe(events.put_nowait, event)

        work = loop.run_in_executor(
            self._thread, lambda: self.engine.answer(request, outputs, emit, caller, left.is_set)
        )
        work.add_done_callback(lambda _: events.put_nowait(None))
        self._admitted += 1
        try:
            while (event := await events.get()) is not None:
                yield event
            await work
        finally:
            self._admitted -= 1
            left.set()
            work.cancel()

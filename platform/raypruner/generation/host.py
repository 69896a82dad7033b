"""Answering chat requests in turn on one thread, and reading their new tool outputs from the same prefill."""

import logging
import threading
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoConfig, AutoTokenizer, StoppingCriteriaList

from raypruner.backbone.config import BackboneConfig
from raypruner.backbone.engine import ShouldStop, never, raise_if
from raypruner.backbone.torch_engine.fast_paths import can_pack, enable_packing
from raypruner.backbone.torch_engine.loading import load_language_model, loading
from raypruner.backbone.torch_engine.prefill import FEATURE_DTYPE, Backbone
from raypruner.backbone.torch_engine.prefix_cache import PrefixCache, can_continue
from raypruner.generation.chat_prompt import ChatPrompt, ChatPromptBuilder, Span, refuse_past_window, served_name
from raypruner.generation.events import Emit, Event, emitted
from raypruner.generation.reply import Reply
from raypruner.generation.wire import ChatRequest, Chunks, Refusal
from raypruner.heads.network import HeadScorer
from raypruner.heads.saved_head import SavedHead
from raypruner.heads.scorer import Reading
from raypruner.support.errors import UserError

_GREEDY_BELOW = 1e-3
# For a request that sets no limit. Everyone waits behind a model that has begun to repeat itself.
DEFAULT_REPLY_TOKENS = 4096
# Enough to hold the opening of the model's turn, which the parser has to see.
_PARSER_TOKENS = 256
logger = logging.getLogger(__name__)
MAX_WAITING = 32


class LanguageModel:
    def __init__(self, config: BackboneConfig, backbone: Backbone) -> None:
        self.model = load_language_model(config, backbone.model)
        self._body = self.model.base_model
        if can_pack(self._body):
            enable_packing(self._body)
        cut_short = config.layer is not None and config.layer < self.model.config.num_hidden_layers
        self._head_layer = self._body.layers[(config.layer or 0) - 1] if cut_short else self._body
        self.prefixes = (
            PrefixCache(self._body, backbone.tree, backbone.pass_tokens) if can_continue(self._body) else None
        )

    @torch.no_grad()
    def prefill(
        self, tokens: np.ndarray, start: int, marks: Sequence[int], scope: str, should_stop: ShouldStop
    ) -> tuple[Any, list[Tensor], int]:
        """Return a cache of all but the last token, the head's layer from `start` on, and the tokens that were reused.

        A model that cannot go on from a cache leaves all to `generate`.
        """
        if not self.prefixes or len(tokens) == 1:
            return None, [], 0
        seen: list[Any] = []

        def forward(token_ids: Tensor, cache: Any) -> Tensor:
            raise_if(should_stop)
            self._body(input_ids=token_ids, cache=cache, use_cache=True)
            output = seen.pop()
            return (output if isinstance(output, Tensor) else output[0])[0]

        before = self.prefixes.reused_tokens
        with self._head_layer.register_forward_hook(lambda _module, _inputs, output: seen.append(output)):
            cache, parts = self.prefixes.run(tokens[:-1], start, [*marks, len(tokens) - 1], forward, scope)
        return cache, parts, self.prefixes.reused_tokens - before

    def generate(
        self, tokens: np.ndarray, cache: Any, limit: int, request: ChatRequest, add: Callable[[int], bool], scope: str
    ) -> None:
        """`add` takes each new token, and says whether to stop. A streamer would hear of it one pass too late."""

        def is_done(token_ids: Tensor, *_: Any, **__: Any) -> Tensor:
            return torch.tensor([add(int(token_ids[0, -1]))], device=token_ids.device)

        token_ids = torch.as_tensor(tokens, dtype=torch.int64, device=self.model.device)[None]
        with torch.random.fork_rng(enabled=request.seed is not None):
            if request.seed is not None:
                torch.manual_seed(request.seed)
            sequences = self.model.generate(
                token_ids,
                attention_mask=torch.ones_like(token_ids),
                max_new_tokens=limit,
                stopping_criteria=StoppingCriteriaList([is_done]),
                num_beams=1,
                return_dict_in_generate=False,
                **self._sampling(request),
                **({} if cache is None else {"cache": cache, "cache_implementation": None, "use_cache": True}),
            )
        if self.prefixes and cache is not None:  # the next request will hold this reply
            self.prefixes.keep(cache, sequences[0, :-1].int().cpu().numpy(), scope)

    def end_tokens(self) -> set[int]:
        ends = self.model.generation_config.eos_token_id
        return set() if ends is None else {ends} if isinstance(ends, int) else set(ends)

    def _sampling(self, request: ChatRequest) -> dict[str, Any]:
        """What the request leaves open is as the model's makers set it."""
        given = request.model_dump(include={"temperature", "top_p"}, exclude_none=True)
        if min(given.values(), default=1) < _GREEDY_BELOW:
            return {"do_sample": False}
        # Unless told otherwise, transformers samples from the top 50 tokens only.
        return {**given, **({"do_sample": True} if given else {}), "top_k": self.model.generation_config.top_k or 0}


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
        self.name = served_name(self._config)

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
        emit: Emit,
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
        refuse_past_window(prompt, self._window)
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
            raise Refusal("a sharded backbone generates only with backbone.engine=vllm; or give an --upstream", 501)
        return ChatEngine(self._saved, self._scorer, self._scorer.engine)

    async def answer(
        self, body: Mapping[str, Any], outputs: Mapping[int, str], caller: str = ""
    ) -> AsyncGenerator[Event, None]:
        """Yield the events of `ChatEngine.answer`. A Refusal comes before the first, or not at all."""
        request = ChatRequest.parse(body)
        if self._admitted > MAX_WAITING:
            raise Refusal(f"{MAX_WAITING} requests are waiting for the model already", 503)
        left = threading.Event()

        def work(emit: Emit) -> None:
            self.engine.answer(request, outputs, emit, caller, left.is_set)

        self._admitted += 1
        try:
            async with aclosing(emitted(lambda emit: self._thread.submit(work, emit))) as events:
                async for event in events:
                    yield event
        finally:
            self._admitted -= 1
            left.set()

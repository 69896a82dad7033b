"""Answering chat requests with vLLM's own chat service, and reading their new tool outputs from the same prefill."""

import asyncio
import json
import logging
import uuid
from argparse import Namespace
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing
from typing import Any

from pydantic import ValidationError
from starlette.datastructures import State
from transformers import AutoTokenizer
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.engine.protocol import ErrorResponse
from vllm.exceptions import VLLMClientError

from raypruner.backbone.torch_engine.loading import loading
from raypruner.backbone.vllm_engine.captures import WANTED
from raypruner.generation.chat_prompt import ChatPromptBuilder, Span, refuse_past_window, served_name
from raypruner.generation.events import Emit, Event, emitted
from raypruner.generation.vllm_scorer import VllmScorer
from raypruner.generation.wire import ChatRequest, Json, Refusal
from raypruner.heads.saved_head import SavedHead
from raypruner.heads.scorer import Reading
from raypruner.support.digest import digest
from raypruner.support.errors import first_problem, summary

logger = logging.getLogger(__name__)
# vLLM takes many more, with which a caller could change the prompt or reach the cache of another.
_PASSED_FIELDS = (
    "tools", "tool_choice", "parallel_tool_calls", "response_format", "max_tokens", "max_completion_tokens",
    "min_tokens", "ignore_eos", "stop", "seed", "temperature", "top_p", "top_k", "min_p", "logit_bias",
    "frequency_penalty", "presence_penalty", "repetition_penalty",
)  # fmt: skip
# Each of vLLM's tool-call parsers follows the text by which a chat template shows that it needs it.
_TOOL_PARSERS = {"<function=": "qwen3_coder", "<tool_call>": "hermes"}


class VllmHost:
    """The prompt is rendered here as in training, and vLLM gets its token ids, so the outputs' places are known."""

    def __init__(self, saved: SavedHead, scorer: VllmScorer) -> None:
        assert saved.backbone
        self._scorer, self._engine, self._name = scorer, scorer.engine, served_name(saved.backbone)
        # A head that was trained on a short context would misread states that have seen the whole history.
        self._reads_prefill = saved.context.mode == "history"
        with loading(saved.backbone):
            tokenizer = AutoTokenizer.from_pretrained(saved.backbone.model, **saved.backbone.source())
        self._prompts, template = ChatPromptBuilder(tokenizer, scorer.prompts.tokens), tokenizer.get_chat_template()
        usual_parser = next((parser for text, parser in _TOOL_PARSERS.items() if text in template), None)
        self._parser = self._engine.options.tool_call_parser or usual_parser
        own = {"tool_call_parser": self._parser, "enable_auto_tool_choice": bool(self._parser)}
        options, state = Namespace(**{**vars(self._engine.options), **own, "served_model_name": [self._name]}), State()
        self._engine.submit(init_app_state(self._engine.llm, state, options, ("generate",))).result()
        self._service = state.openai_serving_chat

    def answer(
        self, body: Mapping[str, Any], outputs: Mapping[int, str], caller: str = ""
    ) -> AsyncGenerator[Event, None]:
        """Yield the readings, by message, of those `outputs` that the prefill could give; then the chunks."""
        return emitted(lambda emit: self._engine.submit(self._answer(body, outputs, caller, emit)))

    async def _answer(self, body: Mapping[str, Any], outputs: Mapping[int, str], caller: str, emit: Emit) -> None:
        request, spans = await asyncio.to_thread(self._request, body, outputs if self._reads_prefill else {}, caller)
        key = uuid.uuid4().hex
        wanted = [(f"{key}/{index}", span.start, span.start + len(span.token_lines)) for index, span in spans.items()]
        request.vllm_xargs = {WANTED: wanted}
        try:
            stream = await self._service.create_chat_completion(request)
        except (VLLMClientError, ValueError) as error:
            raise Refusal(summary(error)) from None
        if isinstance(stream, ErrorResponse):
            raise Refusal(stream.error.message, stream.error.code)
        async with aclosing(stream):
            chunks = _chunks(stream)
            first = await anext(chunks)  # which comes when the prefill is over
            emit(await self._read(key, outputs, spans))
            emit(first)
            async for chunk in chunks:
                emit(chunk)

    def _request(self, body: Mapping[str, Any], outputs: Mapping[int, str], caller: str) -> tuple[Any, dict[int, Span]]:
        request = ChatRequest.parse(body, also_supported=_PASSED_FIELDS)
        if request.offered_tools() and not self._parser:
            raise Refusal(f"tools: name a parser for the calls of {self._name} with vLLM's --tool-call-parser")
        if request.forced_name() is not None:  # vLLM forces the call, with a grammar
            request = request.model_copy(update={"tool_choice": "auto"})
        prompt = self._prompts.build(request, outputs)
        refuse_past_window(prompt, self._engine.window)
        try:
            return ChatCompletionRequest(
                **{name: body[name] for name in _PASSED_FIELDS if body.get(name) not in (None, [])},
                messages=[{"role": "user", "content": ""}],
                kv_transfer_params={"prompt_token_ids": prompt.tokens.tolist()},  # vLLM's way to skip its rendering
                cache_salt=digest(caller),
                stream=True,
                stream_options={"include_usage": True},
            ), prompt.spans
        except ValidationError as error:
            raise Refusal(first_problem(error)) from None
        except VLLMClientError as error:
            raise Refusal(summary(error)) from None

    async def _read(self, key: str, outputs: Mapping[int, str], spans: Mapping[int, Span]) -> dict[int, Reading]:
        """An output without a reading is scored apart by the caller. A failing head never costs the answer."""
        reductions = {index: self._scorer.reduction(outputs[index], span.token_lines) for index, span in spans.items()}
        takes = (self._engine.take([f"{key}/{index}"], reduction) for index, reduction in reductions.items())
        readings = {}
        for index, value in zip(spans, await asyncio.gather(*takes, return_exceptions=True), strict=True):
            if isinstance(value, BaseException):
                logger.error("reading the prefill failed with %s", type(value).__name__)
            elif value is not None:
                readings[index] = value.numpy()
        return readings


async def _chunks(events: AsyncIterator[str]) -> AsyncIterator[Json]:
    async for event in events:
        if (data := event.removeprefix("data: ").strip()) != "[DONE]":
            if "error" in (chunk := json.loads(data)):
                raise Refusal(chunk["error"]["message"], chunk["error"]["code"])
            yield chunk

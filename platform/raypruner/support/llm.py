"""Asking an LLM for a structured answer, through OpenAI's or Anthropic's API."""

import hashlib
import importlib
import json
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError

from raypruner.support.credentials import hide_credentials
from raypruner.support.errors import UserError, first_problem, redact, summary
from raypruner.support.prefetch import map_ahead
from raypruner.support.settings import Settings
from raypruner.support.storage import Location, home, make_private, read_if_present, write_private

Answer = TypeVar("Answer", bound=BaseModel)
Item = TypeVar("Item")
Result = TypeVar("Result")

CACHE_VERSION = 1
# A provider's key is sent to that provider alone, unless the user names it.
_KEY_VARIABLES = {"api.openai.com": "OPENAI_API_KEY", "api.anthropic.com": "ANTHROPIC_API_KEY"}
_FAULTS_OF_ONE_PROMPT = (400, 413, 422)


class Endpoint(Settings):
    url: str | None = Field(default=None, pattern=r"^https?://[^\s/]+")
    """The address as the SDKs take it: `https://api.openai.com/v1`, `https://api.anthropic.com`."""
    model: str | None = None
    key_variable: str | None = Field(default=None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    concurrency: int = Field(default=8, ge=1, le=1024)
    retries: int = Field(default=4, ge=0)
    timeout_s: float = Field(default=300, gt=0)
    temperature: float | None = Field(default=None, ge=0)

    def check(self, key: str) -> None:
        """`key` is the settings' path, for the message."""
        if not self.url or not self.model:
            raise UserError(f"{key}.url and {key}.model: name the endpoint and its model; there is no default")

    def api_key(self, key: str) -> str:
        self.check(key)
        variable = self.key_variable or _KEY_VARIABLES.get(urlsplit(self.url or "").hostname or "")
        # Given no key at all, the SDKs would look for one.
        if not (secret := os.environ.get(variable, "").strip() if variable else "no-key"):
            raise UserError(f"{key}.key_variable: {variable} is not set")
        return secret


class LlmSettings(Endpoint):
    api: Literal["auto", "openai", "anthropic"] = "auto"
    parse_retries: int = Field(default=2, ge=0)
    max_tokens: int = Field(default=4096, ge=1)
    """The limit for an answer. Only Anthropic's API needs it."""
    json_schema: bool = True
    """Set it to false for an endpoint that cannot hold an answer to a schema: the prompt then asks for it."""


class NoAnswer(UserError):
    """This prompt got no usable answer; others may. Nothing was stored."""


class Llm:
    """A thread-safe client. `key` is the settings' path in error messages, and `cache` a folder for the answers."""

    def __init__(self, settings: LlmSettings, key: str = "llm", cache: Location | None = None) -> None:
        settings.check(key)
        self.settings, self._key, self._url = settings, key, settings.url or ""
        self.usage: Counter[str] = Counter()
        """Paid `requests`, their `input_tokens` and `output_tokens`, and `cached` answers."""
        self._cache = (cache or make_private(home()) / "answers") / f"v{CACHE_VERSION}"
        self._slots, self._lock = threading.Semaphore(settings.concurrency), threading.Lock()
        host = urlsplit(self._url).hostname
        self._anthropic = settings.api == "anthropic" or (settings.api == "auto" and host == "api.anthropic.com")
        self._client: Any = None

    def ask(self, system: str, prompt: str, schema: type[Answer], context: Any = None) -> Answer:
        """`context` reaches the schema's validators; an answer that they refuse counts as one that does not parse."""
        system, prompt, path = self._prepare(system, prompt, schema)
        if (stored := read_if_present(path)) is not None:
            self._count(cached=1)
            return schema.model_validate_json(stored, context=context)
        remark = ""
        for _ in range(1 + self.settings.parse_retries):
            with self._slots:
                text = self._request(system, prompt + remark, schema)
            # Servers that ignore the schema put fences or reasoning around the object.
            text = text.rpartition("</think>")[2]
            data = text[max(text.find("{"), 0) : text.rfind("}") + 1].encode(errors="replace")
            try:
                answer = schema.model_validate_json(data, context=context)
            except ValidationError as error:
                problem = first_problem(error)
                remark = f"\n\nAn earlier answer was refused ({problem}). Answer with one JSON object."
            else:
                write_private(path, data)
                return answer
        raise NoAnswer(f"no answer of {self.settings.model} could be parsed: {problem}")

    def has_answer(self, system: str, prompt: str, schema: type[BaseModel]) -> bool:
        return self._prepare(system, prompt, schema)[2].is_file()

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result | NoAnswer]:
        """Run `work`, which calls `ask`, on `concurrency` items at a time. Results keep the items' order."""

        def attempt(item: Item) -> Result | NoAnswer:
            try:
                return work(item)
            except NoAnswer as failure:
                return failure

        return map_ahead(attempt, items, self.settings.concurrency, 4 * self.settings.concurrency)

    def _prepare(self, system: str, prompt: str, schema: type[BaseModel]) -> tuple[str, str, Location]:
        system, prompt = (hide_credentials(text).encode(errors="replace").decode() for text in (system, prompt))
        shape = json.dumps(schema.model_json_schema())
        # Without the URL, so that answers outlive a server's port.
        asked = json.dumps([self.settings.model, self.settings.temperature, system, prompt, shape])
        name = hashlib.sha256(asked.encode()).hexdigest()[:40]
        if not self.settings.json_schema:
            system += f"\n\nAnswer with one JSON object of this schema: {shape}"
        return system, prompt, self._cache / name[:2] / f"{name}.json"

    def _request(self, system: str, prompt: str, schema: type[BaseModel]) -> str:
        sdk = self._connect()
        options: dict[str, Any] = {"model": self.settings.model, "messages": [{"role": "user", "content": prompt}]}
        if self.settings.temperature is not None:
            options["extra_body"] = {"temperature": self.settings.temperature}
        try:
            return (self._ask_anthropic if self._anthropic else self._ask_openai)(sdk, system, schema, options)
        except sdk.APIError as error:
            fault = NoAnswer if getattr(error, "status_code", None) in _FAULTS_OF_ONE_PROMPT else UserError
            reason = summary(error).replace(self._client.api_key, "***")
            raise fault(f"{self._key}.url: {redact(self._url)}: {hide_credentials(reason)}") from None
        except (AttributeError, TypeError, ValueError):  # the SDKs hand on whatever came with status 200
            raise UserError(f"{self._key}.url: {redact(self._url)} does not answer in the {sdk.__name__} API") from None

    def _ask_openai(self, sdk: Any, system: str, schema: type[BaseModel], options: dict[str, Any]) -> str:
        if self.settings.json_schema:
            strict = sdk.pydantic_function_tool(schema)["function"]["parameters"]
            shape = {"name": "answer", "strict": True, "schema": strict}
            options["response_format"] = {"type": "json_schema", "json_schema": shape}
        options["messages"].insert(0, {"role": "system", "content": system})
        answer = self._client.chat.completions.create(**options)
        tokens = [getattr(answer.usage, name, 0) or 0 for name in ("prompt_tokens", "completion_tokens")]
        self._count(requests=1, input_tokens=tokens[0], output_tokens=tokens[1])
        return "".join(choice.message.content or "" for choice in answer.choices[:1])

    def _ask_anthropic(self, sdk: Any, system: str, schema: type[BaseModel], options: dict[str, Any]) -> str:
        if self.settings.json_schema:
            options["output_config"] = {"format": {"type": "json_schema", "schema": sdk.transform_schema(schema)}}
        answer = self._client.messages.create(system=system, max_tokens=self.settings.max_tokens, **options)
        self._count(requests=1, **{name: getattr(answer.usage, name, 0) for name in ("input_tokens", "output_tokens")})
        return "".join(block.text for block in answer.content if block.type == "text")

    def _connect(self) -> Any:
        """Return the SDK, which takes a second to import. A run that finds every answer stored needs no key."""
        with self._lock:
            sdk = importlib.import_module("anthropic" if self._anthropic else "openai")
            if self._client is None:
                options = {"max_retries": self.settings.retries, "timeout": self.settings.timeout_s}
                client = sdk.Anthropic if self._anthropic else sdk.OpenAI
                self._client = client(base_url=self._url, api_key=self.settings.api_key(self._key), **options)
            return sdk

    def _count(self, **amounts: int) -> None:
        with self._lock:
            self.usage.update(amounts)

"""The server without Ray, on a thread, and agents that talk to it."""

import contextlib
import json
import time
from dataclasses import dataclass, replace

import httpx

from examples import listing
from raypruner.heads.saved_head import SavedHead
from raypruner.proxy.app.routes import build_api
from raypruner.proxy.gateway import Gateway, Launch
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.workers.heads import NamedHead
from raypruner.proxy.workers.worker import Worker
from raypruner.support.settings import parse_settings
from upstream import hosting

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}
# At a threshold, the random head would now and then keep everything.
SURE_TO_PRUNE = {"timing": "next_turn", "budget": 0.6}
MARK = {"cache_control": {"type": "ephemeral"}}


@dataclass
class Server:
    url: str
    gateway: Gateway
    worker: Worker
    launch: Launch
    http: httpx.Client

    @property
    def scorer(self):
        return self.worker._heads[self.launch.head.id].pruner.scorer

    def settle(self):
        """Wait until what the requests so far have left for the background is scored."""
        rewriter, deadline = self.gateway.chat.rewriter, time.monotonic() + 30
        while rewriter._reading:
            assert time.monotonic() < deadline
            time.sleep(0.005)

    def metric(self, name):
        return metric(self.http, name)


def metric(http, name):
    """The sum of the samples that start so."""
    lines = http.get("/metrics").text.splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"raypruner_{name}"))


def other_head(head_folder, folder):
    """One that keeps what the given head drops."""
    head = SavedHead.load(head_folder)
    flipped = {name: -weight if name.startswith("mlp.7") else weight for name, weight in head.weights.items()}
    replace(head, weights=flipped).save(folder / "other-head")
    return folder / "other-head"


@contextlib.contextmanager
def serving(head, store, launch=None, **values):
    """A gateway with a worker of its own. Give another's `launch` for a second replica of that server."""
    store = store if isinstance(store, dict) else {"url": str(store)}
    values["guards"] = {"min_chars": 500, **values.get("guards", {})}  # so that short, quick outputs are pruned
    settings = parse_settings(ServeSettings, {"head": str(head), "store": store, "max_wait_s": 30, **values})
    launch = launch or Launch(settings, NamedHead.load(settings))
    worker = Worker(launch.head, settings)
    gateway = Gateway(launch, lambda run: worker)
    with hosting(build_api(gateway), lifespan="on") as url, httpx.Client(base_url=url, timeout=60) as http:
        yield Server(url, gateway, worker, launch, http)


def own_listing(number, count=40):
    """It shares no line with one of another number, so it is not taken for a repeat or a re-read."""
    return listing(count, number).replace("\n", f" # output {number}\n")


class Agent:
    """Writes the requests of a run by hand, so that a test chooses every byte."""

    def __init__(self, api="chat", task="Fix the parser.", key="key-1", **fields):
        self.api, self.items, self.outputs = api, [{"role": "user", "content": task}], []
        self.fields = {"model": "claude-test" if api == "anthropic" else "gpt-test", **fields}
        self.headers = {"x-api-key": key} if api == "anthropic" else {"authorization": f"Bearer {key}"}

    def add(self, output=None, command=None, call_id=None):
        """A call and its output."""
        number = len(self.outputs)
        output, call_id = own_listing(number) if output is None else output, call_id or f"call_{number}"
        arguments = {"command": command or f"cat file{number}.py"}
        function = {"name": "bash", "arguments": json.dumps(arguments)}
        self.outputs.append(output)
        self.items += {
            "chat": [
                {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
                {"role": "tool", "tool_call_id": call_id, "content": output},
            ],
            "responses": [
                {"type": "function_call", "call_id": call_id, **function},
                {"type": "function_call_output", "call_id": call_id, "output": output},
            ],
            "anthropic": [
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": call_id, "name": "bash", "input": arguments}],
                },
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": output}]},
            ],
        }[self.api]
        return self

    def add_together(self, outputs):
        """One turn with a call for each output."""
        start = len(self.items)
        for output in outputs:
            self.add(output)
        calls, results = self.items[start::2], self.items[start + 1 :: 2]
        if self.api != "responses":
            field = "tool_calls" if self.api == "chat" else "content"
            calls = [{"role": "assistant", field: [one[field][0] for one in calls]}]
        if self.api == "anthropic":
            results = [{"role": "user", "content": [one["content"][0] for one in results]}]
        self.items[start:] = calls + results
        return self

    def body(self):
        return {**self.fields, "input" if self.api == "responses" else "messages": self.items}

    def post(self, http, **headers):
        return http.post(PATHS[self.api], content=json.dumps(self.body()), headers=self.headers | headers)

    def send(self, server, settle=True, **headers):
        """Returns what became of the outputs."""
        response = self.post(server.http, **headers)
        assert response.status_code == 200, response.text
        if settle:
            server.settle()
        return response.headers["x-raypruner-outputs"]

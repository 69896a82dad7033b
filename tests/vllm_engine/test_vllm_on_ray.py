"""The training job and Ray Serve on vLLM, with a tiny random mixture of experts split over two ranks."""

import json
import shlex

import httpx
import numpy as np
import pytest

from examples import corpus, record, run_records, step, write_jsonl
from gateways import Agent, metric
from raypruner.heads.saved_head import SavedHead
from raypruner.pruning.pruner import Pruner
from raypruner.support.processes import free_port
from services import hosts_in_use, is_running, run, run_record, started, trained_head, wait_for
from vllm_probe import tiny_backbone

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
ON_VLLM = ["backbone.engine=vllm", "sharding.ranks=2"]
ON_VLLM += ["backbone.vllm_args=--enforce-eager --kv-cache-memory-bytes 268435456"]


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    backbone = tiny_backbone(folder / "model", "qwen3_moe")
    train, val = write_jsonl(folder / "train.jsonl", corpus()), write_jsonl(folder / "val.jsonl", run_records(7))
    settings = [f"data={train}", f"val={val}", f"backbone.model={backbone.model}", "backbone.precision=bfloat16"]
    settings += ["context.mode=history", "head.dropout=0", "train.learning_rate=3e-3", "train.epochs=3"]
    settings += [f"storage={folder / 'storage'}"]
    return run("raypruner", "train", "--config", "small", *settings, *ON_VLLM)


def test_the_job_prefills_on_two_ranks_and_its_head_names_no_engine(printed):
    head = trained_head(printed)
    metrics, backbone = run_record(head)["metrics"], json.loads((head / "head.json").read_bytes())["backbone"]
    assert metrics["f1"] > 0.9
    assert metrics["prefill_forwarded_tokens"] < 0.8 * metrics["prefill_prompt_tokens"]
    whole = (head.parent / backbone["model"] / "model.safetensors").stat().st_size
    assert metrics["prefill_rank_weight_bytes"] < 0.6 * whole
    assert "engine" not in backbone and "backbone.engine=vllm" in shlex.split(printed.rpartition("serve it with:")[2])


def test_a_sharded_replica_answers_prunes_and_leaves_no_process_behind(printed, tmp_path):
    head, port = trained_head(printed), free_port()
    settings = [*ON_VLLM, f"store.url={tmp_path / 'store.db'}", "guards.min_chars=500"]
    command = ["raypruner", "serve", "--head", head, "--port", port, *settings]
    with started(*command) as server, httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as http:

        def is_up():
            assert is_running(server)
            try:
                return http.get("/health").status_code == 200
            except httpx.TransportError:
                return False

        wait_for(is_up, 1200)
        agent = Agent(max_tokens=3).add()
        assert agent.post(http).json()["usage"]["completion_tokens"] == 3
        wait_for(lambda: metric(http, "queue") == 0)
        assert "pruned=1" in agent.add("done\n").post(http).headers["x-raypruner-outputs"]
        assert metric(http, "forwarded_tokens") == 0

        on_torch = Pruner.load(SavedHead.load(head)).score([step()])[0]
        np.testing.assert_allclose(http.post("/prune", json=record()).json()["line_scores"], on_torch, atol=0.02)
        assert hosts_in_use(server) <= {"127.0.0.1", "::1"}

        ranks = [one for one in server.children(recursive=True) if one.name().startswith("VLLM::")]
        [core] = [one for one in ranks if one.name().startswith("VLLM::Engine")]
        assert len(ranks) == 3
        core.parent().kill()
        wait_for(lambda: not any(map(is_running, ranks)), 60)

"""Fixtures for all tests. They import torch only when they are used, so that light tests start at once."""

import logging
import os
import secrets
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.cluster import local
from raypruner.cluster.local import LOOPBACK
from raypruner.support.environment import prepare_process
from raypruner.support.processes import free_port
from raypruner.support.storage import locate
from services import is_running, run

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")
prepare_process()  # before a test file imports torch


@pytest.fixture(scope="session", autouse=True)
def private_environment():
    """Nothing of the developer's is touched, and nothing but loopback and the model hub is contacted."""
    # Not under pytest's folder: Ray's socket paths must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, pytest.MonkeyPatch.context() as patch:
        Path(scratch, "token").write_text(secrets.token_hex(32))
        for name in [name for name in os.environ if name.startswith(("RAY_", "MLFLOW_", "AWS_"))]:
            patch.delenv(name)
        for name, value in {
            **LOOPBACK,
            "RAYPRUNER_HOME": f"{scratch}/home",
            "RAY_TMPDIR": scratch,
            "RAY_AUTH_TOKEN_PATH": f"{scratch}/token",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        }.items():
            patch.setenv(name, value)
        prepare_process()  # again, since the above has removed some of its variables
        yield


@pytest.fixture(scope="session")
def save_backbone(tmp_path_factory):
    """Saves a tiny random model with a real tokenizer, and returns its folder."""
    from transformers import AutoTokenizer

    from tiny import SMOLLM, tiny_model

    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)

    def save(model_type="llama", seed=0, **changes):
        folder = tmp_path_factory.mktemp(model_type)
        tiny_model(model_type, seed, **{"vocab_size": len(tokenizer), **changes}).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="session")
def backbone(save_backbone):
    from raypruner.backbone.identity import pin

    return pin(BackboneConfig(str(save_backbone()), precision="float32"))


@pytest.fixture(scope="session")
def head_folder(backbone, tmp_path_factory):
    """A random head whose threshold drops about half of the lines."""
    import torch

    from raypruner.heads.saved_head import SavedHead
    from raypruner.heads.token_head import Head, HeadConfig

    torch.manual_seed(0)
    head, folder = Head(64, HeadConfig()), tmp_path_factory.mktemp("head")
    weights = head.state_dict()
    weights["mlp.7.weight"] *= 30
    weights["length_embedding"].normal_(std=0.1)
    weights["mlp.7.bias"] -= head.eval()(torch.randn(999, 64), torch.zeros(999)).median().item()
    SavedHead(backbone, ContextConfig(max_tokens=1024, thought=True), HeadConfig(), weights).save(folder)
    return folder


@pytest.fixture(scope="module")
def cluster():
    """The head process of `raypruner up`."""
    run("raypruner", "up", "--port", free_port(), "--dashboard-port", free_port())
    head = local.running().process()
    yield head
    processes = [head, *head.children(recursive=True)]
    assert "Ray is down" in run("raypruner", "down")
    assert not any(map(is_running, processes))


@pytest.fixture(scope="module")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    yield f"http://127.0.0.1:{port}"
    server.stop()


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    import boto3

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    name = secrets.token_hex(6)
    boto3.client("s3", region_name="us-east-1").create_bucket(Bucket=name)
    return locate(f"s3://{name}")

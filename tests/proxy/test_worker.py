"""The worker and the swapping of heads, with a kind of head that has no backbone."""

import os
import subprocess
import sys

import pytest

import length_head
from raypruner.heads.config import KINDS
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.store import StoreSettings, open_store
from raypruner.proxy.workers.heads import Heads, NamedHead


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "length", length_head.KIND)
    return ServeSettings(head=str(length_head.save(tmp_path / "head")), store=StoreSettings(url=str(tmp_path / "db")))


WITHOUT_TORCH = """
import asyncio, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "ray", "mlflow"]))
import examples, length_head
from raypruner.heads.config import KINDS
from raypruner.proxy.workers.heads import NamedHead
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.workers.worker import Worker
from raypruner.pruning.pruner import Pruner
from raypruner.pruning.target import Target

KINDS["length"] = length_head.KIND
settings, step = ServeSettings(head=sys.argv[1]), examples.step(examples.listing(200))
head = NamedHead.load(settings)
worker = Worker(head, settings)
pruned = asyncio.run(worker.prune(head.id, step, Target(), 60)).value
assert pruned == Pruner.load(head.saved).prune(step) and "(filtered" in pruned.text
assert asyncio.run(anext(worker.generate(head.id, {}, {}, ""))).value[0] == 501
"""


def test_a_head_without_a_backbone_is_served_without_torch_or_ray(settings):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, settings.head], env=environment, check=True)


def test_a_swap_that_fails_to_load_is_tried_again(settings, tmp_path):
    store, head = open_store(settings.store), NamedHead.load(settings)
    leader, follower = (Heads(head, settings, store, "launch") for _ in range(2))
    leader.swap(*leader.load(str(folder := length_head.save(tmp_path / "second", 9.0))))
    folder.rename(tmp_path / "away")
    (tmp_path / "second").mkdir()
    follower.follow()
    assert follower.current.id == head.id
    (tmp_path / "away").rename(folder)
    follower.follow()
    assert follower.current.id == leader.current.id != head.id

"""The worker and the swapping of heads, with a kind of head that has no backbone."""

import os
import subprocess
import sys
import threading
import time

import pytest

import length_head
from examples import listing, step
from raypruner.backbone.engine import load_engine, raise_if
from raypruner.heads.config import KINDS
from raypruner.heads.saved_head import SavedHead
from raypruner.heads.scorer import Scorer
from raypruner.proxy.settings import ServeSettings
from raypruner.proxy.store import StoreSettings, open_store
from raypruner.proxy.workers.heads import Heads, NamedHead
from raypruner.proxy.workers.queue import BackboneQueue, Job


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


class InParts(Scorer):
    """Reads an output in parts of 10,000 characters, and notes the size of the output of each part."""

    def __init__(self):
        self.parts, self.began, self.go_on = [], threading.Event(), threading.Event()

    def read(self, steps, should_stop):
        [size] = (len(step.output) for step in steps)
        for _ in range(0, size, 10_000):
            raise_if(should_stop)
            self.parts.append(size)
            self.began.set()
            assert self.go_on.wait(30)
        return [size]


@pytest.mark.parametrize(
    ("interleaves", "parts"),
    [(True, [40_000, 3000, 2000, 20_000, 20_000, *[40_000] * 3]), (False, [*[40_000] * 4, 3000, 2000, 20_000, 20_000])],
)
def test_small_outputs_go_first_and_a_large_one_loses_no_work(interleaves, parts):
    scorer, queue = InParts(), BackboneQueue(0, lambda: None, interleaves)

    def submit(size, awaited=True):
        return queue.submit(Job(scorer, step("x" * size), time.monotonic() + 60, awaited))

    results = [submit(40_000)]
    assert scorer.began.wait(30)
    results += [submit(20_000), submit(2000, awaited=False), submit(3000)]
    scorer.go_on.set()
    assert [result.result(30) for result in results] == [40_000, 20_000, 2000, 3000]
    assert scorer.parts == parts


@pytest.mark.parametrize("cache_mb", [0, 9])
def test_work_between_the_passes_of_a_backbone_changes_no_score(head_folder, cache_mb):
    saved = SavedHead.load(head_folder)
    scorer = saved.scorer(load_engine(saved.backbone, pass_tokens=200, cache_mb=cache_mb))
    long, short, between = step(listing(200)), step(listing(9), task="Add a cache."), []
    expected = [scorer.read([one])[0] for one in (long, short)]
    [found] = scorer.read([long], lambda: between.extend(scorer.read([short])))
    assert len(between) > 5
    assert found == pytest.approx(expected[0], abs=5e-3) and between[-1] == pytest.approx(expected[1], abs=5e-3)


EXIT_WHILE_BUSY = """
import threading, time
from raypruner.backbone.engine import raise_if
from raypruner.proxy.workers.queue import BackboneQueue, Job
from examples import step

class Endless:
    def read(self, steps, should_stop):
        try:
            while True:
                began.set()
                time.sleep(0.05)
                raise_if(should_stop)
        finally:
            print("stopped between passes")

began = threading.Event()
BackboneQueue(0, lambda: None).submit(Job(Endless(), step(), time.monotonic() + 600, True))
began.wait()
"""


def test_a_process_that_exits_lets_the_running_pass_end():
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert b"stopped between passes" in subprocess.check_output(
        [sys.executable, "-c", EXIT_WHILE_BUSY], env=environment
    )

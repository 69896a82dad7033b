"""The authors' released heads and corpus, the paper's recipes, dry runs and remote code."""

import json
import shutil

import huggingface_hub.constants
import pytest
import torch
from torch import nn
from transformers import AutoConfig, AutoTokenizer

from examples import corpus, step, write_jsonl
from raypruner.backbone.config import BackboneConfig, ContextConfig
from raypruner.backbone.identity import pin
from raypruner.backbone.prompts import PromptBuilder
from raypruner.backbone.torch_engine.loading import load_model
from raypruner.backbone.torch_engine.prefill import Backbone
from raypruner.features.extract import Extractor
from raypruner.features.store import FeatureStore
from raypruner.heads.saved_head import SavedHead
from raypruner.heads.token_head import Head
from raypruner.logs.step import Step
from raypruner.pruning.pruner import Pruner
from raypruner.support.errors import UserError
from raypruner.support.settings import load_settings
from raypruner.tracking.registry import load_head
from raypruner.training.corpus import read_corpus
from raypruner.training.job import dry_run
from raypruner.training.settings import JobSettings, SplitSettings
from tiny import SMOLLM

CPU = torch.device("cpu")


@pytest.fixture
def hub_repository(tmp_path, monkeypatch):
    """Lays a repository out in an offline hub cache, and returns its folder."""
    AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(tmp_path / "tokenizer")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def add(name, kind="models"):
        root = tmp_path / "hub" / f"{kind}--{name.replace('/', '--')}"
        (root / "refs").mkdir(parents=True)
        (root / "refs/main").write_text("a" * 40)
        return shutil.copytree(tmp_path / "tokenizer", root / "snapshots" / ("a" * 40))

    return add


def save_authors_head(folder, flag="use_size_emb", edit=lambda weights: None):
    torch.manual_seed(0)
    blocks = [layer for _ in range(2) for layer in (nn.Linear(64, 64), nn.GELU(), nn.Dropout(0.4))]
    theirs = nn.ModuleDict(
        {
            "compression_head": nn.Sequential(nn.LayerNorm(64), *blocks, nn.Linear(64, 1)),
            "size_embedding": nn.Embedding(8, 64),
        }
    )
    edit(weights := theirs.state_dict())
    torch.save(weights, folder / "best_model.pt")
    (folder / "model_config.json").write_text(
        json.dumps({"hidden_dim": 64, "dropout": 0.4, flag: True, "n_size_buckets": 8})
    )
    return theirs.eval()


@pytest.mark.parametrize("flag", ["use_size_emb", "use_size_embedding"])
def test_the_authors_head_gives_their_logits_on_their_prompt(tmp_path, backbone, flag):
    theirs, hidden, buckets = save_authors_head(tmp_path, flag), torch.randn(8, 64), torch.arange(8)
    saved = load_head(str(tmp_path), backbone=backbone.model)
    expected = theirs["compression_head"](hidden + theirs["size_embedding"](buckets))[:, 0]
    torch.testing.assert_close(Head.load(saved)(hidden, buckets), expected)
    assert saved.context == ContextConfig(mode="history", max_tokens=16384, thought=False)
    assert len(Pruner.load(saved).prune(step()).line_scores) == 40


def test_a_released_head_loads_by_hub_id_and_finds_its_backbone(hub_repository):
    name = "ayanami-kitasan/swe-pruner-pro-mimo-v2-flash-head"
    save_authors_head(hub_repository(name))
    assert load_head(name).backbone.model == "XiaomiMiMo/MiMo-V2-Flash"


def test_our_head_loads_by_hub_id(hub_repository, head_folder):
    shutil.copytree(head_folder, hub_repository("owner/head"), dirs_exist_ok=True)
    assert load_head("owner/head").backbone == SavedHead.load(head_folder).backbone


class Payload:
    def __reduce__(self):
        return print, ("code ran",)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda weights: weights.pop("compression_head.4.bias"), r"Missing key.*mlp\.4\.bias"),
        (lambda weights: weights.update(extra=torch.ones(1)), "Unexpected key.*extra"),
        (lambda weights: weights.update(extra=Payload()), "holds more than tensors"),
    ],
)
def test_the_authors_head_loads_strictly_and_runs_no_code(tmp_path, edit, message, capsys):
    save_authors_head(tmp_path, edit=edit)
    with pytest.raises(UserError, match=message):
        load_head(str(tmp_path), backbone="any")
    assert "code ran" not in capsys.readouterr().out


def test_the_authors_head_needs_a_backbone_of_its_width(tmp_path, save_backbone):
    save_authors_head(tmp_path)
    with pytest.raises(UserError, match="give it with --backbone"):
        load_head(str(tmp_path))
    with pytest.raises(UserError, match="the head is 64 wide"):
        load_head(str(tmp_path), backbone=str(save_backbone(hidden_size=32))).with_verified_backbone()


def test_a_corpus_loads_by_hub_id(hub_repository):
    write_jsonl(hub_repository("owner/corpus", "datasets") / "steps.jsonl", corpus())
    assert len(read_corpus("owner/corpus", None, SplitSettings()).steps) == 18
    with pytest.raises(UserError, match="owner/absent: no such file or folder, and the hub says"):
        read_corpus("owner/absent", None, SplitSettings())


@pytest.mark.parametrize(
    ("recipe", "model_type", "weights", "gpus"),
    [
        ("qwen3-coder-next", "qwen3_next", "158.7 GB, 39.7 GB", 4),
        ("mimo-v2-flash", "mimo_v2_flash", "616.4 GB, 38.5 GB", 16),
    ],
)
def test_the_papers_recipes_fit_their_gpus_and_plan_without_weights(hub_repository, recipe, model_type, weights, gpus):
    """transformers' default configs are the released models' shapes."""
    settings, paper = load_settings(JobSettings, recipe), JobSettings()
    assert (settings.train, settings.head, settings.context) == (paper.train, paper.head, paper.context)
    AutoConfig.for_model(model_type).save_pretrained(hub_repository(settings.backbone.model))
    write_jsonl(hub_repository(settings.data, "datasets") / "steps.jsonl", corpus())
    printed = dry_run(settings)
    assert f"{weights} on each of {gpus} rank" in printed
    assert printed.endswith(f"{gpus} of 80 GB for each backbone replica")


def test_a_dry_run_predicts_the_work_and_the_bytes(backbone, tmp_path):
    overrides = [f"data={write_jsonl(tmp_path / 'steps.jsonl', corpus())}", f"storage={tmp_path}", "shard_steps=3"]
    settings = load_settings(
        JobSettings, None, [*overrides, f"backbone.model={backbone.model}", "backbone.precision=float32"]
    )
    printed = dry_run(settings)
    assert [path.name for path in tmp_path.iterdir()] == ["steps.jsonl"]

    steps, store = [Step.from_dict(item) for item in corpus()], FeatureStore(tmp_path / "features")
    extractor = Extractor(
        backbone, PromptBuilder.load(backbone, ContextConfig()), lambda: Backbone(load_model(backbone, CPU)), store
    )
    done = extractor.extract([steps[start : start + 3] for start in range(0, 18, 3)])
    features, _ = store.read(done.keys)
    assert "18 (0 already stored)" in printed
    assert f"{done.prompt_tokens:,}, of which {done.forwarded_tokens:,} to forward" in printed
    assert f"{features.hidden.nbytes + features.token_lines.nbytes:,} (" in printed
    write_jsonl(tmp_path / "steps.jsonl", [{**item, "kept_frags": [1]} for item in corpus()])
    assert "18 (18 already stored)" in dry_run(settings)


def test_remote_code_runs_only_when_asked_for(backbone, head_folder, tmp_path, capsys):
    folder = shutil.copytree(backbone.model, tmp_path / "model")
    (folder / "custom.py").write_text(
        "from transformers import LlamaConfig, LlamaModel\nprint('code ran')\n"
        "class Config(LlamaConfig):\n    model_type = 'custom'\n"
        "class Model(LlamaModel):\n    config_class = Config\n"
    )
    custom = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | custom))
    with pytest.raises(UserError, match="set trust_remote_code"):
        load_model(pin(BackboneConfig(str(folder))), CPU)

    head = shutil.copytree(head_folder, tmp_path / "head")
    description = json.loads((head / "head.json").read_text())
    description["backbone"] |= {"model": str(folder), "revision": None, "trust_remote_code": True}
    (head / "head.json").write_text(json.dumps(description))
    with pytest.raises(UserError, match="not a head"):
        SavedHead.load(head)
    assert "code ran" not in capsys.readouterr().out

    assert not Backbone(load_model(BackboneConfig(str(folder), trust_remote_code=True), CPU)).packs
    assert "code ran" in capsys.readouterr().out

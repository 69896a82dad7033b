import pytest

from raypruner.support.errors import UserError
from raypruner.support.settings import load_settings
from raypruner.tracking.runs import flat_parameters
from raypruner.training.settings import JobSettings


def test_the_defaults_are_the_papers_recipe():
    settings = load_settings(JobSettings, None)
    train = settings.train
    assert (train.loss, train.learning_rate, train.epochs, train.batch_size) == ("balanced_focal", 3e-5, 10, 32)
    assert (settings.context.mode, settings.context.max_tokens, settings.context.thought) == ("history", 16384, False)


def test_overrides_beat_a_file_which_beats_the_recipe_it_extends(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_bytes(b"\xef\xbb\xbfextends: small\r\ntrain:\r\n  epochs: 7\r\n  learning_rate: 1e-3\r\n")
    overrides = ["train.epochs=9", "head.length_embedding=false", "mlflow.run_name=007", "data=a=b: #c.jsonl"]
    settings = load_settings(JobSettings, str(path), overrides)
    assert (settings.context.mode, settings.train.learning_rate, settings.train.epochs) == ("short", 1e-3, 9)
    assert (settings.head.length_embedding, settings.mlflow.run_name, settings.data) == (False, "007", "a=b: #c.jsonl")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "train.epoch: unknown key"),
        ("dta=x", "dta: unknown key"),
        ("resources.gpus=1", "resources.gpus: unknown key"),
        ("train.epochs=many", "train.epochs: Input should be a valid integer"),
        ("train.epochs=0", "train: epochs must be above 0"),
        ("train.learning_rate=nan", "train.learning_rate: "),
        ("train.loss=hinge", "train.loss: Input should be 'balanced_focal'"),
        ("epochs", "epochs: expected key=value"),
    ],
)
def test_a_bad_override_names_its_key(override, message):
    with pytest.raises(UserError, match=f"^{message}"):
        load_settings(JobSettings, "small", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  epoch: 3\n", "mine.yaml: train.epoch: unknown key"),
        ("train:\n\tepochs: 3\n", "mine.yaml:2: not valid YAML"),
        ("train:\n  epochs: 3\nhead: {}\ntrain:\n  seed: 1\n", "mine.yaml:4: train is already set on line 1"),
        ("train: {epochs: 3, 'epochs': 4}\n", "mine.yaml:1: train.epochs is already set on line 1"),
        ("sweep:\n  space:\n    train: {loss: a}\n    train.loss: b\n", r":4: sweep.space.train.loss is already set"),
        ("train: &loop {epochs: *loop}\n", "mine.yaml: train.epochs: "),
        ("", "mine.yaml: expected"),
        ("extends:\ntrain: {epochs: 3}\n", "mine.yaml: extends must name one recipe"),
        ("- a\n", "mine.yaml: expected"),
        ("extends: mine.yaml\n", "extends itself"),
        ("extends: huge\n", "huge: no such file, and not a recipe"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_settings(JobSettings, str(tmp_path / "mine.yaml"))


def test_a_leading_zero_and_a_date_mean_what_they_say(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("train: {seed: 010}\nmlflow: {run_name: 2027-01-04, experiment: 007}\n")
    settings = load_settings(JobSettings, str(path))
    assert (settings.train.seed, settings.mlflow.run_name, settings.mlflow.experiment) == (10, "2027-01-04", "007")


def test_logged_parameters_hold_no_credentials():
    assert flat_parameters({"a": {"url": "https://me:s3cret@host/x"}}) == {"a.url": "https://***@host/x"}

"""The two private folders, and files that only their owner reads."""

import subprocess

from raypruner.cluster.local import local_cluster_environment
from raypruner.support.storage import home, make_private, user_folder, write_private


def mode(path):
    return path.stat().st_mode & 0o777


def test_the_training_folder_is_private_and_git_ignores_it(tmp_path, monkeypatch):
    monkeypatch.delenv("RAYPRUNER_HOME")
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "--quiet"], check=True)
    (tmp_path / ".raypruner").mkdir(0o755)  # as the first release left it
    (tmp_path / ".raypruner/mlflow.db").touch()
    assert mode(make_private(home())) == 0o700
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""


def test_a_folder_with_other_uses_is_left_alone(tmp_path):
    (tmp_path / "notes").touch()
    tmp_path.chmod(0o755)
    assert (mode(make_private(tmp_path)), [path.name for path in tmp_path.iterdir()]) == (0o755, ["notes"])


def test_the_users_folder_is_the_same_from_any_folder_and_inside_the_local_cluster(tmp_path, monkeypatch):
    monkeypatch.delenv("RAYPRUNER_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    folder = user_folder()
    assert folder.is_relative_to(tmp_path / "me")
    monkeypatch.chdir(tmp_path)
    for name, value in local_cluster_environment().items():
        monkeypatch.setenv(name, value)
    assert user_folder() == folder


def test_a_private_file_replaces_a_readable_one(tmp_path):
    (tmp_path / "page").write_text("old")
    write_private(tmp_path / "page", b"new")
    assert (mode(tmp_path / "page"), (tmp_path / "page").read_text()) == (0o600, "new")

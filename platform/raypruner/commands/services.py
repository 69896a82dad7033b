"""Subcommands that start and stop local services."""

from raypruner.support.console import say


def up(port: int = 6379, dashboard_port: int = 8265) -> None:
    """Start a Ray cluster on loopback, with this folder as its jobs' working directory."""
    from raypruner.cluster import local

    cluster = local.up(port, dashboard_port)
    say(f"Ray is up, dashboard at {cluster.dashboard}. Next: ray job submit jobs/train.py")


def down() -> None:
    """Stop the cluster that `up` started here, and no other."""
    from raypruner.cluster import local

    say("Ray is down" if local.down() else "no cluster was started here")


def ui(port: int = 5000) -> None:
    """Open the MLflow UI on the local store."""
    from raypruner.tracking.ui import open_until_interrupted

    open_until_interrupted(port)


COMMANDS = (up, down, ui)

"""The jobs on Ray. Each checks its settings and data first, and only then starts or joins a cluster."""

from raypruner.cluster.fan_out import ray_fan_out
from raypruner.cluster.session import ray_session
from raypruner.support.storage import naming_storage
from raypruner.training import job, stages
from raypruner.training.settings import JobSettings
from raypruner.training.sweep.job import Sweep
from raypruner.training.sweep.space import SweepSettings, variants


def run_job(settings: JobSettings, dry_run: bool = False) -> None:
    with ray_fan_out(settings.labels.ray) as fan_out:
        if dry_run:
            return print(job.dry_run(settings, fan_out))
        prepared = stages.prepare(settings, fan_out)
    with ray_session():
        job.run_job(*prepared, _ray_cluster())


def run_sweep(settings: SweepSettings, name: str = "sweep") -> None:
    variants(settings)  # refuses a bad space before the data is read
    with ray_fan_out(settings.labels.ray) as fan_out:
        _, corpus, storage = stages.prepare(settings, fan_out)
    with naming_storage():
        sweep = Sweep(name, settings, corpus, storage)
        with ray_session():
            sweep.run(_ray_cluster())


def _ray_cluster() -> stages.Cluster:
    # Ray reads its environment on import, so these wait for ray_session.
    from raypruner.cluster import prefill, resources, train, tuner

    return stages.Cluster(resources.place, prefill.prefill, train.train, tuner.default_parallelism, tuner.run_trials)

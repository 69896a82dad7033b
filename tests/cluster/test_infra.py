"""The deployment files against Kubernetes' schemas, Ray Serve's, and our own settings."""

import shlex
import tomllib

import kubernetes_validate
import pytest
import ray
import yaml
from ray.serve.schema import ServeDeploySchema

from raypruner import __version__
from raypruner.proxy.settings import ServeSettings
from raypruner.support.settings import load_settings, parse_settings
from raypruner.training.settings import JobSettings
from services import REPOSITORY


def manifest(name):
    """Its spec, its cluster's spec, and that cluster's GPUs."""
    spec = yaml.safe_load((REPOSITORY / f"infra/kuberay/{name}.yaml").read_text())["spec"]
    cluster = spec.get("rayClusterSpec") or spec.get("rayClusterConfig") or spec
    [group] = cluster["workerGroupSpecs"]
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    return spec, cluster, group["replicas"] * int(limits["nvidia.com/gpu"])


@pytest.mark.parametrize("name", ["cluster", "job", "service", "service-vllm"])
def test_pods_are_valid_and_name_this_release(name):
    _, cluster, _ = manifest(name)
    assert cluster["rayVersion"] == ray.__version__
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, **group["template"]}
        kubernetes_validate.validate(pod, kubernetes_validate.utils.latest_version(), strict=True)
        assert pod["spec"]["containers"][0]["image"] == f"raypruner:{__version__}" + "-vllm" * name.endswith("vllm")


def test_the_image_has_every_folder_that_the_wheel_takes():
    wheel = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    for folder in {path.partition("/")[0] for path in (*wheel["packages"], *wheel["force-include"])}:
        assert f"COPY {folder} {folder}\n" in (REPOSITORY / "infra/Dockerfile").read_text()
        assert f"!{folder}\n" in (REPOSITORY / "infra/Dockerfile.dockerignore").read_text()


def test_the_job_asks_for_the_gpus_of_its_cluster():
    spec, _, gpus = manifest("job")
    _, _, recipe, *overrides = shlex.split(spec["entrypoint"])
    settings = load_settings(JobSettings, recipe, overrides)
    assert settings.resources.prefill_workers * settings.sharding.ranks == gpus


@pytest.mark.parametrize("name", ["service", "service-vllm"])
def test_the_service_asks_for_the_gpus_of_its_cluster(name):
    spec, _, gpus = manifest(name)
    [application] = ServeDeploySchema.model_validate(yaml.safe_load(spec["serveConfigV2"])).applications
    settings = parse_settings(ServeSettings, application.args)
    assert settings.replicas * settings.sharding.ranks * settings.gpus == gpus

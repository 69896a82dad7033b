# docker build -f infra/Dockerfile -t raypruner:0.2.0 .
# For vLLM, whose versions are not those of constraints.txt:
# docker build -f infra/Dockerfile -t raypruner:0.2.0-vllm --build-arg INSTALL='.[redis,vllm]' .
# PyPI's torch brings its own CUDA libraries, so the node needs only NVIDIA's driver and container toolkit.
FROM python:3.11-slim-bookworm

# Triton and torch.compile need a compiler, and KubeRay's probes need wget.
RUN apt-get update && apt-get install -y --no-install-recommends g++ wget && rm -rf /var/lib/apt/lists/*

WORKDIR /app
COPY pyproject.toml constraints.txt README.md ./
COPY platform platform
COPY jobs jobs
COPY tune tune
ARG INSTALL="--constraint constraints.txt .[gpu,redis,train]"
RUN pip install --no-cache-dir $INSTALL

# With this file in its home, Ray does not query cloud metadata addresses.
RUN useradd --create-home --uid 1000 ray && echo "{}" > /home/ray/ray_bootstrap_config.yaml
USER 1000
ENV RAYPRUNER_HOME=/home/ray/raypruner \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled: \
    MLFLOW_DISABLE_TELEMETRY=true

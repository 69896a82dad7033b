# Qwen3-Coder-Next on vLLM answers chat requests, and the newest registered head reads its prefill. See docs/vllm.md.
# The secret must hold RAYPRUNER_API_KEY, or other pods are refused.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: raypruner-vllm
spec:
  serveConfigV2: |
    applications:
      - name: raypruner
        import_path: raypruner.cluster.serve_app:build
        args:
          head: models:/raypruner/latest
          backbone:
            engine: vllm
            vllm_args: --tool-call-parser qwen3_coder
          gpus: 1
          wait_s: 900
          sharding:
            ranks: 4
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # keeps the work on the GPU nodes
      template:
        spec:
          containers:
            - name: head
              image: raypruner:0.2.0-vllm
              envFrom: [{ secretRef: { name: raypruner } }]
              resources:
                limits: { cpu: "4", memory: 16Gi }
              ports:
                - { name: gcs-server, containerPort: 6379 }
                - { name: dashboard, containerPort: 8265 }
                - { name: serve, containerPort: 8000 }
    workerGroupSpecs:
      - groupName: gpu # a pod holds one replica of Qwen3-Coder-Next
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            securityContext: { fsGroup: 1000 }
            tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
            containers:
              - name: worker
                image: raypruner:0.2.0-vllm
                envFrom: [{ secretRef: { name: raypruner } }]
                resources:
                  limits: { cpu: "32", memory: 256Gi, nvidia.com/gpu: "4" }
                volumeMounts: [{ name: cache, mountPath: /home/ray/.cache }]
            volumes:
              - { name: cache, emptyDir: { sizeLimit: 250Gi } } # the checkpoint

# A standing cluster for `ray job submit`. See docs/clusters.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: raypruner
spec:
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
            image: raypruner:0.2.0
            envFrom: [{ secretRef: { name: raypruner } }]
            resources:
              limits: { cpu: "4", memory: 16Gi }
            ports:
              - { name: gcs-server, containerPort: 6379 }
              - { name: dashboard, containerPort: 8265 }
              - { name: serve, containerPort: 8000 }
  workerGroupSpecs:
    - groupName: gpu # a pod holds one replica of Qwen3-Coder-Next
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          securityContext: { fsGroup: 1000 }
          tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
          containers:
            - name: worker
              image: raypruner:0.2.0
              envFrom: [{ secretRef: { name: raypruner } }]
              resources:
                limits: { cpu: "32", memory: 256Gi, nvidia.com/gpu: "4" }
              volumeMounts: [{ name: cache, mountPath: /home/ray/.cache }]
          volumes:
            - { name: cache, emptyDir: { sizeLimit: 250Gi } } # the checkpoint

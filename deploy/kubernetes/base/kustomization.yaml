# One processor on SQLite, and a Collector in front of it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: loopfuse

resources:
  - ../../collector
  - namespace.yaml
  - secret.yaml
  - processor.yaml
  - collector.yaml

configMapGenerator:
  - name: loopfuse-settings
    literals:
      # Where kill switches may be called. Narrow it to your cluster's pod network.
      - LOOPFUSE_ALLOWED_NETWORKS=10.0.0.0/8
      # The names by which people and apps reach the page and the API, beside localhost.
      - LOOPFUSE_ALLOWED_HOSTS=loopfuse,loopfuse.loopfuse,loopfuse.loopfuse.svc,loopfuse.loopfuse.svc.cluster.local
  - name: loopfuse-policy
    files: [policy.toml]
    options:
      # The processor reloads the file itself. A new name would restart it, and lose what is live.
      disableNameSuffixHash: true

images:
  - name: loopfuse
    newName: loopfuse # Your registry's name for the image from deploy/Dockerfile.
    newTag: 0.1.0

# A KubeRay job (KubeRay 1.6 or later): one GPU node for the learner, CPU nodes for the rollouts.
# Set the image, and a storage class that offers ReadWriteMany. Then: kubectl apply -f rayjob.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: blockrl-runs
spec:
  accessModes: [ReadWriteMany]
  # storageClassName: nfs
  resources:
    requests: {storage: 200Gi}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: blockrl
spec:
  # For S3, add `--out s3://BUCKET/NAME`, and remove the claim and the `runs` volume.
  entrypoint: >-
    blockrl train pasf reach preset=paper
    resources.runners=6 resources.custom_per_runner.rollout=1
    resources.learners=1 resources.gpus_per_learner=1
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    # KubeRay draws a token into a Secret, and gives it to each pod and to the submitter.
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
          volumes: &volumes
            - {name: runs, persistentVolumeClaim: {claimName: blockrl-runs}}
          containers:
            - name: ray
              image: &image registry.example.com/blockrl:0.1.0
              volumeMounts: &mounts [{name: runs, mountPath: /runs}]
              # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL.
              envFrom: &s3 [{secretRef: {name: blockrl-s3, optional: true}}]
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: learner
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            volumes: *volumes
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: ray
                image: *image
                volumeMounts: *mounts
                envFrom: *s3
                resources:
                  limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
      - groupName: rollout
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        # Only these nodes have `rollout`, so runners keep off the GPU node.
        rayStartParams: {resources: '"{\"rollout\": 4}"'}
        template:
          spec:
            securityContext: *user
            volumes: *volumes
            containers:
              - name: ray
                image: *image
                volumeMounts: *mounts
                envFrom: *s3
                resources:
                  limits: {cpu: "4", memory: 8Gi}

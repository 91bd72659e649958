# An example that has not been run on Kubernetes. Name your own image and volume claim, and then:
#   openssl rand -hex 32 | tr -d '\n' | kubectl create secret generic rollick-ray --from-file=token=/dev/stdin
#   kubectl apply -f examples/cluster/kuberay.yaml
# KubeRay starts Ray itself, so there is no `rollick launch`, and which addresses Ray contacts is up to KubeRay.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rollick
spec:
  entrypoint: >-
    rollick train HalfCheetah-v5 env.count=512
    workers.backend=ray workers.address=auto workers.count=auto --out /runs/halfcheetah
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: &image example.com/rollick:latest  # with Rollick's [ray] extra, and ray[default] for KubeRay
          env: &variables
            - {name: RAY_AUTH_MODE, value: token}
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: rollick-ray, key: token}
            - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
  rayClusterSpec:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: head
              image: *image
              env: *variables
              resources:
                limits: {cpu: "8", memory: 16Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim: {claimName: rollick-runs}
    workerGroupSpecs:
      - groupName: collectors
        replicas: 3
        minReplicas: 3
        maxReplicas: 3
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *variables
                resources:
                  limits: {cpu: "32", memory: 32Gi}

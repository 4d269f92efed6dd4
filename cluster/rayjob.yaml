# Runs one job on a cluster that KubeRay (1.6 or later) makes for it, and removes afterwards.
#
#   kubectl apply -f cluster/rayjob.yaml
#
# Set the image to your build of cluster/Dockerfile. Every pod must see the job's files, so either
# provide the ReadWriteMany claim `raypipe-data`, or use URIs and remove the volume.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raypipe-flights
spec:
  entrypoint: raypipe run /home/ray/examples/flights.py --run-dir /data/flights-run -- /data/flights
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # the head is left to the driver
      template:
        spec:
          containers:
            - name: ray-head
              image: &image registry.example.com/raypipe:latest
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts: &mounts
                - {name: data, mountPath: /data}
          volumes: &volumes
            - name: data
              persistentVolumeClaim: {claimName: raypipe-data}
    workerGroupSpecs:
      - groupName: workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 10
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: *image
                resources:
                  requests: {cpu: "4", memory: 16Gi}
                  limits: {cpu: "4", memory: 16Gi}
                volumeMounts: *mounts
            volumes: *volumes

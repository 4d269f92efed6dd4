# An autoscaling cluster on AWS, for Ray's cluster launcher. Set the image to your build of
# cluster/Dockerfile, make the roles in cluster/launcher-roles.yaml, and keep the job's data in S3.
#
#   ray up cluster/launcher.yaml             # also gives every node this machine's token
#   ray dashboard cluster/launcher.yaml      # forwards port 8265 over SSH
#   raypipe submit job.py --address http://127.0.0.1:8265
cluster_name: raypipe
max_workers: 10
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: registry.example.com/raypipe:latest
  container_name: raypipe
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # the head is left to the driver
    node_config:
      InstanceType: m6i.xlarge
      # Ray's default role for a head may not pass a role to the workers that it starts.
      IamInstanceProfile: {Name: raypipe-head}
  worker:
    min_workers: 0
    max_workers: 10
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: raypipe-worker}

# One training node on AWS, fed by CPU-only nodes that are always there.
# Put a Headrace wheel in ./dist, then: ray up examples/ray/mixed.yaml
cluster_name: headrace-mixed
max_workers: 5

provider: {type: aws, region: us-west-2}  # The bucket's region.
auth: {ssh_user: ubuntu}

head_node_type: head
available_node_types:
  head:
    node_config: {InstanceType: m6i.2xlarge}
    resources: {CPU: 0}
  trainer:
    node_config: {InstanceType: g5.12xlarge}
    # With no CPU on offer, Ray runs no decoding task here.
    resources: {CPU: 0, GPU: 4}
    min_workers: 1
    max_workers: 1
  decoder:
    node_config: {InstanceType: c6in.4xlarge}
    min_workers: 4
    max_workers: 4

# Every node needs to read the bucket: give node_config an IamInstanceProfile that may.
file_mounts: {~/dist: ./dist}
setup_commands:
  - pip install ~/dist/headrace-*.whl 'ray[data,train]==2.61.0' torch torchvision pillow boto3 obstore

# One training node on AWS, fed by CPU-only nodes that are added when tasks wait.
# Run `make wheel`, then: ray up examples/ray/autoscaling.yaml
cluster_name: headrace-autoscaling
max_workers: 5
idle_timeout_minutes: 2
upscaling_speed: 4

provider: {type: aws, region: us-west-2}  # The bucket's region.
auth: {ssh_user: ubuntu}

head_node_type: head
available_node_types:
  head:
    node_config:
      InstanceType: m6i.2xlarge
      # Ray's own choice is Ubuntu 18.04, whose glibc is too old for Headrace and for torch.
      ImageId: &ubuntu resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
    resources: {CPU: 0}
  trainer:
    node_config: {InstanceType: g5.12xlarge, ImageId: *ubuntu}
    # With no CPU on offer, Ray runs no decoding task here.
    resources: {CPU: 0, GPU: 4}
    min_workers: 1
    max_workers: 1
  decoder:
    node_config: {InstanceType: c6in.4xlarge, ImageId: *ubuntu}
    resources: {}
    min_workers: 0
    max_workers: 4

# Every node needs to read the bucket: give node_config an IamInstanceProfile that may.
file_mounts: {~/dist: ./dist}
setup_commands:
  - sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-venv
  - python3 -m venv ~/venv && echo 'source ~/venv/bin/activate' >> ~/.bashrc
  - pip install ~/dist/headrace-*-abi3-*_x86_64.whl 'ray[data,train]==2.61.0' torch torchvision pillow boto3 obstore

# An example that has not been run on Azure ML. Name your own compute, environment and datastore, and then:
#   openssl rand -hex 32 > ray-token      (upload it to a datastore that only your team can read)
#   az ml job create --file examples/cluster/azure-ml.yaml
# The token comes in a file, because a job's command and variables are shown to the whole workspace.
$schema: https://azuremlschemas.azureedge.net/latest/commandJob.schema.json
display_name: rollick
compute: azureml:cpu-cluster
environment: azureml:rollick@latest  # with OpenMPI, and Rollick's [ray] extra
resources:
  instance_count: 4
distribution:
  type: mpi
  process_count_per_instance: 1
inputs:
  token:
    type: uri_file
    path: azureml://datastores/secrets/paths/ray-token
    mode: download
command: >-
  env RAY_AUTH_TOKEN_PATH=${{inputs.token}}
  rollick launch --timeout 1200 --
  rollick train HalfCheetah-v5 env.count=512 --out outputs/run

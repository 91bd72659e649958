# rollick mapf generate validation --count 100 --seed 1
# rollick train examples/mapf/order.yaml
# It needs the torch extra.
env: rollick/MapfOrder-v0
workers: {count: 2}
eval:
  every_steps: 100_000
  episodes: 100
  metric: info/solved/last
  env: {kwargs: {folder: validation, agents: 175}}

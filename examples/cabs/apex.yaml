# rollick train examples/cabs/apex.yaml env.kwargs.world_seed=1
# It needs the ray and mlflow extras. The store is MLFLOW_TRACKING_URI, or else mlflow.db in the working folder.
env: rollick/Cabs-v0
algo: apex
workers: {count: 2, backend: ray}
# Training episodes are full of random rides. These show what the policy itself earns.
eval: {every_steps: 100_000, episodes: 32}
callbacks: [month_metrics.py:MonthMetrics]
track:
  mlflow: {experiment: cabs}

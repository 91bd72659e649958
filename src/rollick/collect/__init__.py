"""The collector, episode statistics, and evaluation with fixed quotas."""

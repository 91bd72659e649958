"""The old names, until fuzz/targets.py has moved to the new ones."""

from rollick.remote_learner.learner_pool import LearnerId, LearnerPool, PoolSettings

Host, Name, Settings = LearnerPool, LearnerId, PoolSettings

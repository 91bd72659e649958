"""Envs for real problems, built on the public extension points alone."""

"""Collecting on Ray. A worker has its envs and the policy in LiteRT, and never imports a deep-learning framework."""

"""From experience to minibatches: out of a rollout, a replay buffer or a fixed dataset.

A feed works on the host. It is given a policy and plain settings, and never an agent.
"""

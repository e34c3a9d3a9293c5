"""From experience to minibatches: out of a rollout, a replay buffer or a fixed dataset.

A feed is given plain settings, and never an agent. It needs only NumPy, so a device that learns runs the same feeds.
"""

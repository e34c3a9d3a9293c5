"""Ready-made torsos, for an agent's `network`."""

from tfrl.networks.convolutional import NatureCNN, SmallCNN, TinyCNN

__all__ = ["NatureCNN", "SmallCNN", "TinyCNN"]

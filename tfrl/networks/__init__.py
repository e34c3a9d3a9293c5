"""Ready-made torsos, for an agent's `network`."""

from tfrl.networks.convolutional import NatureCNN

__all__ = ["NatureCNN"]

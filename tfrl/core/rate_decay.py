"""How the learning rate falls at the end of `fit`, in Keras and on a device."""

_DECAYING_SHARE = 0.5


def rate_share(progress: float) -> float:
    """Returns the share of the rate that is in use once this share of the steps has been taken."""
    return min(1.0, (1 - progress) / _DECAYING_SHARE)

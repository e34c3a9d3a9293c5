"""From a policy to a SavedModel, a TFLite file or a C header that has been seen to act like it."""

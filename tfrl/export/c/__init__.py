"""Writing C: a policy as plain code, or a TFLite model in a header. Both offer the same functions."""

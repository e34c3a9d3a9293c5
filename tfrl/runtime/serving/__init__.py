"""Acting through TF Serving's REST and gRPC APIs."""

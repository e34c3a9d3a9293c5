"""Score, record and verify any actor. It imports nothing itself, so that verifying needs no Gymnasium."""

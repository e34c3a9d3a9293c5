"""Epochs, validation, callbacks and progress. They are the same for every algorithm."""

"""The search for an agent's settings. Only a trial, and the agent that tells the defaults, need Keras."""

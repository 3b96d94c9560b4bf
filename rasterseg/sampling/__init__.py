"""The bounded sample of a scene that a model is tuned on."""

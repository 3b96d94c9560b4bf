"""Choose a model's settings from held-out labels."""

"""Learn a model over whole scenes: the starts, and the EM loop."""

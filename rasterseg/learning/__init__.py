"""Learning a model over whole scenes: sampling, starts, tuning and the EM loop."""

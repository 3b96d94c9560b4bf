"""Apply a model to a whole scene."""

"""Bands that tell a pixel's context, computed on one tile."""

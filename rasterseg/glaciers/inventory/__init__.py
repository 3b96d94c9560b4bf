"""Outline and measure the glaciers of a class map."""

"""Satellite products as downloaded: their bands, calibration, sun and clouds."""

"""Measure glacier change between dates."""

"""Glacier monitoring: from downloaded scenes to an inventory and its change."""

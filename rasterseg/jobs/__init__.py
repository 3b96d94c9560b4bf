"""Files to files: one scene, a series, or a batch."""

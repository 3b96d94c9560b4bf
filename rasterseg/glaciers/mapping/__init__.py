"""Map the glaciers of one scene, or of many."""

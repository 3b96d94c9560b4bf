"""Learning the shading: its settings, its start, and its step in EM."""

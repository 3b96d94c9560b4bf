"""Open the bands of an acquisition lazily, on one grid."""

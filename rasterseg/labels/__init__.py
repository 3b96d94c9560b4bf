"""Open labels, references and class maps on a scene's grid."""

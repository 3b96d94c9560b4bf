"""The names that the same band has on every sensor."""

# The bands that correspond across sensors.
COMMON_NAMES = ("blue", "green", "red", "nir", "swir1", "swir2", "thermal")

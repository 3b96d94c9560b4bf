from rasterseg.learning.shading.settings import check_shading  # noqa: F401

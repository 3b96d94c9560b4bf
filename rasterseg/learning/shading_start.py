from typing import Any

from rasterseg.learning.shading import start


def shading_of_new_scene(model: Any, area: Any) -> Any:
    return start.shading_of_new_scene(model, area.pixels)

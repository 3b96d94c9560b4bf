"""What a reader would find on a report's page."""

import base64
import html
import io
import json
import re

import numpy as np
import pandas as pd
from PIL import Image


class Report:
    def __init__(self, folder):
        page = (folder / "report.html").read_text(encoding="utf-8")

        def found(pattern, text=page):
            return re.findall(pattern, text, re.DOTALL)

        (self.title,) = found("<title>(.*?)</title>")
        figures = found("<section><small>(.*?)</small><b>(.*?)</b><small>(.*?)</small>")
        self.figures = {name: (value, detail) for name, value, detail in figures}
        self.notes = {
            name: html.unescape(text) for name, text in found("<dt>(.*?)</dt><dd>(.*?)</dd>")
        }
        data = json.loads(*found('type="application/json">(.*?)</script>'))
        self.table = pd.DataFrame(data["rows"], columns=[name for name, _ in data["columns"]])
        self.charts = {
            title: dict(found("<span>(.*?)</span><div>.*?</div><span>(.*?)</span>", bars))
            for title, bars in found(
                '<h2>([^<]*) <small>[^<]*</small></h2>\n<div class="chart">(.*?)</section>'
            )
        }
        layers = dict(zip(found('data-layer="[^>]*>(.*?)\n'), found("<g (.*?)</g>"), strict=True))
        self.paths = {title: found('<path d="(.*?)"', layer) for title, layer in layers.items()}
        self.pictures = {
            title: np.array(Image.open(io.BytesIO(base64.b64decode(encoded))))
            for title, layer in layers.items()
            for encoded in found('base64,(.*?)"', layer)
        }

"""Time and memory of `write` alone: python writer.py LABELS.tif SIDE LAYERS OUTPUT

The top left 1024 x 1024 pixels of a label raster are repeated over SIDE x SIDE: as labels if
LAYERS is 0, and otherwise as that many float32 bands.
"""

import resource
import sys
import time

import dask.array as da
import numpy as np
import rasterio

from rasterseg.api.write import write
from rasterseg.io.write.cog import CogWriter
from rasterseg.raster.grid import Grid
from rasterseg.raster.legend import MapClass
from rasterseg.scenes.arrays import legend_attributes, on_grid

CHUNK = 1024


def repeated(source, side, layers):
    with rasterio.open(source) as raster:
        block = raster.read(1, window=((0, CHUNK), (0, CHUNK)))
        grid = Grid((side, side), raster.transform, raster.crs)
    legend = tuple(MapClass(int(value), str(value)) for value in np.unique(block))
    names = {"band": [str(layer) for layer in range(layers)]} if layers else {}
    if layers:
        block = np.stack([block == layer for layer in range(layers)]).astype(np.float32)
    chunks = (*((n,) for n in block.shape[:-2]), *[(CHUNK,) * (side // CHUNK)] * 2)
    data = da.map_blocks(lambda: block.copy(), chunks=chunks, meta=block)
    return on_grid(data, grid, **names).assign_attrs(legend_attributes(legend))


def main(source, side, layers, output):
    write(repeated(source, CHUNK, int(layers)), output, overwrite=True)  # loads the kernels
    array = repeated(source, int(side), int(layers))
    finish = CogWriter.finish

    def timed_finish(*arguments):
        start = time.perf_counter()
        staged = finish(*arguments)
        print(f"assembly {time.perf_counter() - start:.3f} s")
        return staged

    CogWriter.finish = timed_finish
    wall, cpu = time.perf_counter(), time.process_time()
    write(array, output, overwrite=True)
    print(f"wall {time.perf_counter() - wall:.2f} s, CPU {time.process_time() - cpu:.2f} s")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    main(*sys.argv[1:])

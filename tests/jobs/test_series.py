import numpy as np
import pytest
import rasterio
import xarray as xr
from affine import Affine
from support.input_files import TRANSFORM, save
from support.synthetic_scenes import landscape, squares

import rasterseg
from rasterseg.cli.main import run
from rasterseg.mapping.sequence import Procedure

MEANS = np.array([[0, 0], [3, 1], [-3, -1]])  # of ground, object and shadow, in two bands
QUICK = {"iterations": 20, "power": 1, "sharpness": 1}
DAYS = ["2020-01-05", "2020-02-01", "2020-03-01"]


def moving(lefts=(4, 10, 16), shape=(48, 64), noise=1.2):
    """Frames and true classes. Where its left edge is None, the object is absent."""
    truth = np.ones((len(lefts), *shape), np.uint8)
    for frame, left in zip(truth, lefts, strict=True):
        if left is not None:
            frame[8:22, left : left + 16], frame[22:36, left : left + 16] = 2, 3
    clean = np.moveaxis(MEANS[truth - 1], -1, 1)
    return np.random.default_rng(0).normal(clean, noise).astype(np.float32), truth


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read().squeeze()


def mapped(frames, labels, folder, **options):
    paths = rasterseg.series(frames, labels, folder, **QUICK | options)
    return np.array([read(path) for path in paths.values()])


def overlap(maps, truth, value=2):
    a, b = maps == value, truth == value
    return (a & b).sum((-2, -1)) / (a | b).sum((-2, -1))


def per_date(folder, frames, days=DAYS):
    return [save(folder / f"s_{day}.tif", frame) for day, frame in zip(days, frames, strict=True)]


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    frames, truth = moving()
    return frames, truth, mapped(list(frames), truth[0], tmp_path_factory.mktemp("usual"))


def test_follows_an_object_that_jumps(tmp_path):
    frames, truth = moving((4, 4, 4, 44, 24))
    maps = mapped(list(frames), truth[0], tmp_path)
    assert min(overlap(maps, truth).min(), overlap(maps, truth, 3).min()) > 0.85


def test_follows_a_gain_that_ends_as_large_as_the_contrast(tmp_path):
    frames, truth = moving((4, 8, 12, 16))
    frames += np.arange(4, dtype=np.float32)[:, None, None, None]
    assert overlap(mapped(list(frames), truth[0], tmp_path), truth).min() > 0.85
    assert overlap(mapped(list(frames), truth[0], tmp_path / "0", rounds=0), truth)[-1] < 0.5


def test_earlier_dates_help_where_nothing_moves(tmp_path):
    frames, truth = moving((20,) * 5, noise=2)
    wrong = [
        (mapped(list(frames), truth[0], tmp_path / str(share), persistence=share) != truth).sum()
        for share in (0, 0.3)
    ]
    assert wrong[1] < 0.9 * wrong[0]


def test_a_class_that_vanishes_comes_back_as_itself(tmp_path):
    frames, truth = moving((4, None, None, None, None, None, 40))
    maps = mapped(list(frames), truth[0], tmp_path)
    assert (maps[1:-1] != 1).mean((1, 2)).max() < 0.01  # Specks; it covered 0.15.
    assert min(overlap(maps[-1], truth[-1], value) for value in (2, 3)) > 0.85


def test_gaps_get_no_class_and_keep_their_prior(tmp_path, usual):
    frames, truth, expected = usual
    empty = np.full_like(frames[0], np.nan)
    maps = mapped([frames[0], empty, *frames[1:]], truth[0], tmp_path)
    assert (maps[1] == 255).all()
    np.testing.assert_array_equal(maps[[0, 2, 3]], expected)

    holed = frames.copy()
    holed[1, :, :, :30], holed[1, 1, :, 30:40] = np.nan, np.nan
    holed[2] = MEANS[1, :, None, None] / 2  # No evidence between ground and object.
    maps = mapped(list(holed), truth[0], tmp_path / "holed", rounds=0)
    assert (maps[1, :, :30] == 255).all() and (maps[1, :, 30:] != 255).all()
    assert overlap(maps[2, :20, :30], truth[0, :20, :30]) > 0.85


def test_runs_both_ways_from_a_middle_date(tmp_path):
    frames, truth = moving()
    maps = mapped(per_date(tmp_path, frames), truth[1], tmp_path / "both", label_date=DAYS[1])
    for other in (0, 2):
        one_way = mapped([frames[1], frames[other]], truth[1], tmp_path / str(other))
        np.testing.assert_array_equal(maps[[1, other]], one_way)


def test_every_layout_gives_the_same_maps(tmp_path, usual):
    frames, truth, expected = usual
    order = [2, 0, 1]
    descriptions = {"descriptions": [DAYS[i].replace("-", "") for i in order]}
    described, tagged, undated = {}, {}, {}
    for band, name in enumerate(("vv", "vh")):
        stack = frames[order, band]
        described[name] = save(tmp_path / f"d{band}.tif", stack, properties=descriptions)
        tagged[name] = save(tmp_path / f"t{band}.tif", stack)
        with rasterio.open(tagged[name], "r+") as dataset:
            for index, i in enumerate(order, 1):
                dataset.update_tags(index, DATE=DAYS[i])
        undated[name] = save(tmp_path / f"u{band}.tif", frames[:, band])
    per_band = [
        save(tmp_path / f"{day}_{name}.tif", frame[band])
        for day, frame in zip(DAYS, frames, strict=True)
        for band, name in enumerate(("vv", "vh"))
    ]
    times = {"time": np.array(DAYS, "datetime64[ns]")[order]}
    cube = xr.DataArray(frames[order], times, ("time", "band", "y", "x"))
    stores = {name: tmp_path / f"{name}.zarr" for name in described}
    for band, store in enumerate(stores.values()):
        cube[:, band].to_dataset(name="power").to_zarr(store, consolidated=False)
    layouts = [per_date(tmp_path, frames)[::-1], described, tagged, per_band, cube, stores, undated]
    for number, layout in enumerate(layouts):
        paths = rasterseg.series(layout, truth[0], tmp_path / f"out{number}", **QUICK)
        assert list(paths) == (["0001", "0002", "0003"] if layout is undated else DAYS)
        np.testing.assert_array_equal([read(path) for path in paths.values()], expected)


def test_frames_of_one_day_are_merged(tmp_path, usual):
    frames, truth, expected = usual
    files = per_date(tmp_path, frames[1:], DAYS[1:])
    files.append(save(tmp_path / f"north_{DAYS[0]}.tif", frames[0, :, :30]))
    south = frames[0, :, 20:].copy()
    south[:, :10] = 99  # The frame that is given first wins.
    lower = TRANSFORM @ Affine.translation(0, 20)
    files.append(save(tmp_path / f"south_{DAYS[0]}.tif", south, transform=lower))
    np.testing.assert_array_equal(mapped(files, truth[0], tmp_path / "out"), expected)


@pytest.mark.parametrize("method", ["diffusion", "bp"])
def test_chunks_workers_and_scheduler_change_nothing(tmp_path, method):
    from distributed import Client

    frames, truth = moving((110, 118, 126), shape=(260, 290))
    frames, truth = np.roll(frames, 110, -2), np.roll(truth, 110, -2)
    frames[1, :, 120:135, 100:140] = frames[2, 0, 250:] = np.nan
    files = per_date(tmp_path, frames)

    def probabilities(name):
        options = {"method": method, "outputs": ["probabilities"], "rounds": 1, "iterations": 6}
        mapped(files, truth[0], tmp_path / name, **options)
        return [read(tmp_path / name / "probabilities" / f"{day}.tif") for day in DAYS]

    whole = probabilities("whole")
    with rasterseg.running(chunk=128, workers=2 if method == "bp" else 1):
        np.testing.assert_array_equal(probabilities("threads"), whole)
        if method == "diffusion":
            loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            with Client(n_workers=2, threads_per_worker=1, processes=False, **loopback):
                np.testing.assert_array_equal(probabilities("cluster"), whole)


def test_an_interrupted_run_shows_nothing_and_continues(tmp_path, usual, monkeypatch):
    frames, truth, expected = usual
    files, follow, dates = per_date(tmp_path, frames), Procedure.follow, []

    def interrupted_once(*arguments):
        dates.append(arguments[-1].removeprefix("Following "))
        if len(dates) == 2:
            raise KeyboardInterrupt
        return follow(*arguments)

    monkeypatch.setattr(Procedure, "follow", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        mapped(files, truth[0], tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["series.partial"]
    np.testing.assert_array_equal(mapped(files, truth[0], tmp_path / "out"), expected)
    assert dates == [DAYS[1], DAYS[2], DAYS[2]]
    assert not (tmp_path / "out" / "series.partial").exists()


def test_command(tmp_path, usual, capsys):
    frames, truth, _ = usual
    labels = save(tmp_path / "labels.tif", truth[2])
    files, out = per_date(tmp_path, frames), tmp_path / "out"
    options = ["--label-date", "last", "--pin-labels", "--save-confidence", "--iterations", "20"]
    command = list(map(str, ["series", *files, "--labels", labels, "-o", out, *options]))
    assert run(command) == 0
    assert rasterseg.open_map(out / f"{DAYS[0]}.tif").rio.transform() == TRANSFORM
    np.testing.assert_array_equal(read(out / f"{DAYS[2]}.tif"), truth[2])
    assert read(out / "confidence" / f"{DAYS[0]}.tif").min() >= 1 / 3
    assert run(command) == 1 and "--overwrite" in capsys.readouterr().err
    assert run([*command, "--overwrite"]) == 0


def test_bad_input_is_refused_and_leaves_nothing(tmp_path, usual):
    frames, truth, _ = usual
    files = per_date(tmp_path, frames)
    late, stack = tmp_path / "2021-01-01.tif", save(tmp_path / "stack.tif", frames[:, 0])

    def refused(message, given=files, **options):
        with pytest.raises(rasterseg.InputError, match=message):
            mapped(given, truth[0], tmp_path / "out", **options)
        assert not (tmp_path / "out").exists()

    refused("no frame was given", [])
    refused("is one date", files[:1])
    refused("nearest are 2020-02-01 and 2020-01-05", label_date="2020-01-30")
    refused("YYYY-MM-DD", label_date="spring")
    refused("give 1 to 3", {"a": stack}, label_date=4)
    refused("`rounds=-1`", rounds=-1)
    refused("`persistence=2", persistence=2)
    refused("unstable", time_step=1)
    refused("without a date", [*files, save(tmp_path / "x.tif", frames[0])])
    refused("same bands", [*files, save(late, frames[0, 0])])
    refused("same bands", {"a": stack, "b": save(tmp_path / "short.tif", frames[:2, 1])})
    refused("2021-01-01.*units", [*files, save(late, frames[0] * 1000)])
    far = TRANSFORM @ Affine.translation(5000, 0)
    refused("does not overlap", [*files, save(late, frames[0], transform=far)])


def test_inputs_are_never_replaced(tmp_path, usual):
    frames, truth, _ = usual
    files = [save(tmp_path / f"{day}.tif", frame) for day, frame in zip(DAYS, frames, strict=True)]
    with pytest.raises(rasterseg.InputError, match="is an input"):
        mapped(files, truth[0], tmp_path, overwrite=True)


def test_wide_files_in_strips_give_the_maps_of_tiled_ones(tmp_path):
    image, truth = landscape((300, 2200))
    maps = []
    for name, layout in {"strips": {}, "tiles": {"tiled": True}}.items():
        frames = [save(tmp_path / f"{name}{i}.tif", image + i, **layout) for i in (1, 2)]
        written = rasterseg.series(frames, squares(truth), tmp_path / name, rounds=1)
        maps.append([rasterseg.open_map(path).values for path in written.values()])
    assert np.array_equal(*maps)
    assert (maps[0][1] == truth).mean() > 0.9

"""What the report of change says."""

from collections.abc import Sequence

from affine import Affine

from rasterseg.glaciers.change.maps import DatedMap
from rasterseg.glaciers.change.tables import Change, PairRule
from rasterseg.raster.grid import Grid
from rasterseg.report.page import Frame, Section, chart, flag_notes, render

_KINDS = {"stable": "#bfe3f5", "lost": "#d9480f", "gained": "#1c63c7", "hidden": "#b9a3d6"}
_COLUMNS = {
    "rgi_id": ("Glacier", None),
    "glac_name": ("Name", None),
    "date_first": ("From", None),
    "date_last": ("To", None),
    "area_first_km2": ("First km²", 3),
    "area_last_km2": ("Last km²", 3),
    "change_km2": ("Change km²", 3),
    "change_err_km2": ("± km²", 3),
    "rate_pct_yr": ("% a year", 2),
    "rate_err_pct_yr": ("± %", 2),
    "observed_share": ("Observed", 2),
    "flags": ("Flags", None),
}


def change_report(result: Change, maps: Sequence[DatedMap], common: Grid, rule: PairRule) -> str:
    glaciers = result.glaciers
    total = result.totals.iloc[0]
    a, _, left, _, e, top = common.transform[:6]
    to_frame = Affine(1, 0, -left, 0, -1, top)
    frame = Frame(a * common.shape[1], -e * common.shape[0], to_frame, result.crs.units_factor[1])
    layers = [frame.layer("Scenes", [scene.extent(common) for scene in maps], "scenes")]
    for kind, color in _KINDS.items():
        shapes = result.changes["geometry"][result.changes["change"] == kind]
        if len(shapes):
            layers.append(frame.layer(kind.title(), shapes, "filled", color))
    layers.append(frame.layer("Glaciers", glaciers["geometry"], "glaciers", "#0b3c66"))
    flags = flag_notes(glaciers, {"cut_by_edge": "edge", "cut_by_cloud": "cloud"})
    status = glaciers["status"]
    table = glaciers.assign(flags=status.where(status != "compared", flags))
    sizes = result.totals.iloc[1:].dropna().set_index("size_km2")
    steps = result.intervals
    period = steps["date_first"].str[:4] + " to " + steps["date_last"].str[:4]
    periods = steps.groupby(period)[["area_first_km2", "rate_km2_yr", "rate_err_km2_yr"]].sum()
    periods = periods[periods["area_first_km2"] > 0].nlargest(12, "area_first_km2").sort_index()
    area = periods.pop("area_first_km2")
    rates = [100 * periods[name] / area for name in periods]
    first = glaciers["date_first"].dropna().min()
    last = glaciers["date_last"].dropna().max()
    text = {name: f"{value:z,.2f}" for name, value in total.iloc[1:].items()}
    figures = [
        ("Change of area", f"{text['change_km2']} km²", f"± {text['change_err_km2']} km²"),
        ("Rate", f"{text['rate_pct_yr']} % a year", f"± {text['rate_err_pct_yr']} % a year"),
        ("Area compared", f"{text['area_first_km2']} km²", f"{text['hidden_km2']} km² hidden"),
        ("Glaciers compared", f"{total['glaciers']:,}", f"of {len(glaciers):,}"),
    ]
    charts = [
        chart("Rate by size", "% a year, by km²", sizes["rate_pct_yr"], sizes["rate_err_pct_yr"]),
        chart("Rate by period", "% a year, of the glaciers seen in each", *rates),
    ]
    return render(
        table,
        [Section(figures, _COLUMNS, charts)],
        title="Glacier change",
        subtitle=f"{first} to {last}",
        frame=frame,
        layers=layers,
        sort="First km²",
        notes={
            "Maps": f"{len(maps):,}, from {maps[0].record.date} to {maps[-1].record.date}",
            "Pairs": f"Each glacier counts once, on two dates at least {rule.min_years:g} years "
            f"apart that both show {rule.min_observed:.0%} of it or more. Ground that either date "
            "hides is left out of both.",
            "Uncertainty": "The two dates' buffers along the margins, in quadrature. Totals add "
            "them up. Misclassified ground, and change on hidden ground, are not included.",
        },
        models={f"{s.name}, {s.record.date}": s.record for s in maps if s.record.model},
    )

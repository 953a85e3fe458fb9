"""`umaxent-bench fit routes`: route preferences from people's own CSV tables."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import options, terms
from .options import table

if TYPE_CHECKING:
    import pandas as pd

    from umaxent_bench.estimation.terms.fitted import FittedTerms
    from umaxent_bench.routes.files.trip_tables import Trips
    from umaxent_bench.routes.fitting.route_fit import RouteFit

_MAPS = "CSV|GEOJSON|GPKG"


def _output(what: str, metavar: str = "CSV") -> object:
    return typer.Option(metavar=metavar, help=what)


def routes(
    links: Annotated[
        Path,
        table(
            "link, source and target, or u, v and key; and any attributes, such as a geometry in WKT. A row "
            "for each direction."
        ),
    ],
    feature: Annotated[
        list[str],
        typer.Option(
            metavar="NAME",
            help="A column of the links; COLUMN=VALUE, which is 1 where that holds; or link (1 for each), "
            "u_turn, left_turn, right_turn, turning or length. Repeat it for each feature.",
        ),
    ],
    prior_std: options.PriorStd,
    nodes: Annotated[Path | None, table("node, and x and y in metres, or lon and lat.")] = None,
    crs: Annotated[
        str | None, typer.Option(help="The reference system of x and y, such as EPSG:32629.")
    ] = None,
    trips: Annotated[
        Path | None, table("trip, step, and link or node. An empty one is a stretch that was not seen.")
    ] = None,
    fixes: Annotated[
        Path | None, table("trip; time or step; and x and y, or lon and lat. In place of --trips.")
    ] = None,
    split_by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN",
            help="--fixes is a log of these vehicles, to be cut at stops and silences. May be repeated.",
        ),
    ] = None,
    stop: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="A stop this long ends a trip. [default: about 60]"),
    ] = None,
    silence: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="So does a longer gap. [default: from the log's gaps]"),
    ] = None,
    radius: Annotated[
        float | None, typer.Option(metavar="METRES", help="Of a stop. [default: from the log's scatter]")
    ] = None,
    strays: Annotated[
        bool | None, typer.Option(help="Allow for trips with no destination. [default: only with --fixes]")
    ] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="Of --fixes. [default: time]")] = None,
    gps_std: Annotated[
        float | None, typer.Option(metavar="METRES", help="The error of a fix. [default: learned]")
    ] = None,
    learn_std: Annotated[bool, typer.Option("--learn-std", help="Take --gps-std as a guess.")] = False,
    spacing: Annotated[
        float | None, typer.Option(metavar="METRES", help="Between fixes. [default: learned]")
    ] = None,
    effects: Annotated[list[str] | None, terms.effects_option("link|turn|COLUMN")] = None,
    kind_effects: Annotated[
        list[str] | None, terms.effects_option("link|turn|COLUMN", "Give each kind of driver")
    ] = None,
    smooth: terms.Smooth = None,
    kinds: Annotated[int | None, typer.Option(help="How many kinds of driver there are.")] = None,
    task: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The column of the trips that says which task, such as peak or off-peak, each is in. The "
            "links have it too, and a row for each task.",
        ),
    ] = None,
    fixed: options.Fixed = None,
    tol: options.Tol = 1e-6,
    max_iter: options.MaxIter = 1000,
    errors: options.Errors = True,
    error_kind: options.ErrorKindOption = options.ErrorKind.auto,
    restarts: options.Restarts = 0,
    seed: options.Seed = 0,
    out: options.Out = None,
    plot: options.Plot = None,
    routes_out: Annotated[Path | None, _output("Write each trip's most probable route here.", _MAPS)] = None,
    flows_out: Annotated[
        Path | None, _output("Write the model's flows between those routes' ends here.", _MAPS)
    ] = None,
    map_out: Annotated[
        Path | None, typer.Option("--map", metavar="PNG|PDF|SVG", help="Draw those flows here.")
    ] = None,
    terms_out: terms.TermsOut = None,
    left_out: Annotated[
        Path | None, _output("Write what each trip lost, and whether it strayed, here.")
    ] = None,
    fixes_out: Annotated[Path | None, _output("Write each fix's matched link and place here.")] = None,
    check: Annotated[
        Path | None, _output("Say how well the fit explains these trips, a file like --trips or --fixes.")
    ] = None,
    save: options.Save = None,
) -> None:
    """Fit drivers' preferences to exact routes, or to raw GPS."""
    import numpy as np

    from umaxent_bench.estimation.model.unknown import Parametric
    from umaxent_bench.routes.files.street_tables import read_streets
    from umaxent_bench.routes.files.trip_tables import read_fixes_table, read_routes_table
    from umaxent_bench.routes.fitting.fit import fit_routes
    from umaxent_bench.routes.gps.sensor import GPS
    from umaxent_bench.routes.network.exports import geopandas

    from .presenting import Wanted, each_iteration, present, progress

    if (trips is None) == (fixes is None):
        raise ValueError("give either --trips or --fixes")
    if trips and (gps_std is not None or spacing is not None or learn_std or split_by or time or fixes_out):
        raise ValueError("--gps-std, --learn-std, --spacing, --split-by, --time and --fixes-out need --fixes")
    cutting = {"stop": stop, "silence": silence, "radius": radius}
    if not split_by and any(value is not None for value in cutting.values()):
        raise ValueError("--stop, --silence and --radius need --split-by")
    maps = [routes_out, flows_out, terms_out]
    options.check_picture("--map", map_out)
    options.check_outputs(
        [links, nodes, trips, fixes, check], [out, map_out, left_out, fixes_out, save], plot, maps=maps
    )
    if any(map(options.is_a_map, maps)):
        geopandas()
    prior = options.prior_std_of(prior_std)
    gps = GPS(gps_std, spacing) if fixes else None
    if gps and gps_std and learn_std:
        gps = GPS(Parametric(np.exp, np.log(gps_std), prior_std=1.0), spacing)
    names = list(dict.fromkeys(feature))
    labels = [word.strip() for text in (*(effects or ()), *(kind_effects or ())) for word in text.split(",")]
    with progress() as report:
        streets = read_streets(links, nodes, crs, names, labels, task)
        if streets.network.geometry is None and (fixes or map_out or any(map(options.is_a_map, maps))):
            raise ValueError("--fixes, --map and GIS files need --nodes, or a geometry column in --links")
        data, held_out = (
            path
            and (
                read_fixes_table(path, streets, split_by or (), time, cutting)
                if fixes
                else read_routes_table(path, streets)
            )
            for path in (trips or fixes, check)
        )
        assert data
        if data.note:
            warnings.warn(data.note, stacklevel=1)
        columns = {name: [name] for name in streets.labels} | {"link": ["to"], "turn": ["from", "to"]}
        with data.naming_impossible_steps():
            fit = fit_routes(
                streets.network,
                streets.features if task else streets.features[0],
                data.trips,
                gps,
                prior_std=prior,
                terms=terms.terms_of(names, columns, effects, smooth, terms_out, kind_effects),
                kinds=kinds,
                strays=strays,
                task=data.tasks,
                fixed=options.fixed_weights(fixed, names),
                tol=tol,
                max_iter=max_iter,
                callback=each_iteration(report),
                restarts=restarts,
                seed=seed,
            )
        report("Finding the routes")
        tables = _routes_and_flows(fit, data, routes_out, flows_out, map_out)
        tables = {path: _as_its_name_says(fit, path, found) for path, found in tables.items()}
        if left_out:
            lost = fit.infer(data.trips, task=data.tasks).left_out if fit.left_out is None else fit.left_out
            tables[left_out] = lost.reset_index()
        if fixes_out:
            tables[fixes_out] = fit.infer(data.trips, fit.gps, task=data.tasks).fixes()
        notes = [_about_the_fixes(fit)]
        if held_out:
            with held_out.naming_impossible_steps():
                checked = fit.check(held_out.trips, fit.gps, task=held_out.tasks, seed=seed)
            notes.append(f"\nOn {check}:\n{checked.to_string(na_rep='', float_format='{:.4g}'.format)}")

    def of_terms(term_errors: FittedTerms) -> pd.DataFrame | bytes:
        assert terms_out
        tasks = streets.tasks.labels if streets.tasks else ()
        of_turns = terms.terms_table(fit.terms, fit.network.turns[["from", "to"]], task, tasks, term_errors)
        if not options.is_a_map(terms_out):
            return of_turns
        return _as_its_name_says(fit, terms_out, _by_link(of_turns, task))

    kind = error_kind.value if errors else None
    wanted = Wanted(kind, True, restarts, seed, out, plot, save, terms_out, prior == "auto")
    present(fit, wanted, tables, of_terms, None, "\n".join(filter(None, notes)))


def _routes_and_flows(
    fit: RouteFit, data: Trips, routes_out: Path | None, flows_out: Path | None, map_out: Path | None
) -> dict[Path, Any]:
    if not (routes_out or flows_out or map_out):
        return {}
    seen = fit.infer(data.trips, fit.gps, task=data.tasks)
    pieces = [(name, piece) for number, name in enumerate(data.trips) for piece in seen.pieces(number)]
    origins, destinations = (fit.network.ids_of([piece[end] for _, piece in pieces]) for end in (0, -1))
    task = data.tasks and [data.tasks[name] for name, _ in pieces]
    flows = fit.flows(origins, destinations, task=task).rename("flow").round(6)
    if map_out:
        from umaxent_bench.bench.reporting.weights import plot_flows

        plot_flows(fit.network, flows, map_out)
    found = [
        (routes_out, seen.to_frame().rename(columns={"order": "step"})),
        (flows_out, flows.reset_index()),
    ]
    return {path: own for path, own in found if path}


def _by_link(of_turns: pd.DataFrame, task: str | None) -> pd.DataFrame:
    """A map has a line for each link, which gets the mean over the turns into it."""
    links = of_turns.drop(columns="from").rename(columns={"to": "link"})
    return links.groupby([*filter(None, [task]), "link"], sort=False).mean().reset_index()


def _as_its_name_says(fit: RouteFit, path: Path, found: pd.DataFrame) -> pd.DataFrame:
    from umaxent_bench.routes.network.exports import as_a_file

    if not options.is_a_map(path):
        return found
    lines = fit.network.to_geo(found)
    with warnings.catch_warnings(action="ignore"):
        assert fit.network.geometry is not None
    content = as_a_file(lines, path, fit.network.geometry)
    if lines.crs is None:
        warnings.warn(
            f"{path} is in the nodes' own x and y. Give --crs to place it on the Earth", stacklevel=1
        )
    return content


def _about_the_fixes(fit: RouteFit) -> str:
    from umaxent_bench.core.tables import Names
    from umaxent_bench.routes.gps.losses import in_words

    strays = fit.left_out["stray"] if fit.left_out is not None else None
    of_strays = (
        ""
        if strays is None or not strays.any()
        else f"\nAbout {strays.sum():,.0f} of the trips are strays, with no destination."
    )
    if fit.gps is None or fit.left_out is None:
        return of_strays
    lost = fit.left_out.query("unconnected").index
    which = f": {Names('trips', lost)}" if len(lost) else ""
    return (
        f"\nFixes are {fit.gps.spacing:.0f} m apart, with an error of {fit.gps.std:.1f} m.\n"
        f"{in_words(fit.left_out.drop(columns='stray').to_numpy(int)).capitalize()}{which}.{of_strays}"
    )

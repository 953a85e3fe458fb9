"""Each way of spelling times gives the clean log's trips, or an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.routes.town import CITY, LINKS, errors_apart, fitted, routes_and_trips, true_drivers
from tests.support import ROOT
from umaxent_bench.bench.worlds.driving import shift


def fleet(begins, seconds=15):
    """Four taxis with six trips each, ten minutes apart, at whole seconds."""
    rows, clocks = [], [pd.Timestamp(begins)] * 4
    for number, trip in enumerate(routes_and_trips(24, seconds=seconds)[1]):
        when = clocks[number % 4] + pd.to_timedelta(seconds * np.arange(len(trip) - 1), "s")
        clocks[number % 4] = when[-1] + pd.Timedelta(minutes=10)
        rows.append(trip[:-1].drop(columns="time").assign(taxi=number % 4, when=when))
    return pd.concat(rows).sort_values("taxi", kind="stable").reset_index(drop=True)


def unix(when):
    return (when - pd.Timestamp("1970-01-01")).dt.total_seconds()


def spelled(form):
    return lambda when: when.dt.strftime(form)


def split(log, when):
    return ub.split_trips(log.assign(when=when), by="taxi", time="when")


def assert_same_trips(found, expected):
    assert list(found) == list(expected)
    for one, other in zip(found.values(), expected.values(), strict=True):
        assert one.index.tolist() == other.index.tolist()
        times = (
            unix(pd.to_datetime(one["time"], utc=True).dt.tz_localize(None))
            if one["time"].dtype.kind == "M"
            else one["time"]
        )
        assert_allclose(np.diff(times), np.diff(other["time"]), atol=1e-4)


WITH_A_DATE = {
    "milliseconds": lambda when: (1000 * unix(when)).astype(np.int64),
    "microseconds as text": lambda when: (10**6 * unix(when)).astype(np.int64).astype(str),
    "nanoseconds": lambda when: when.dt.as_unit("ns").astype(np.int64),
    "digits": spelled("%Y%m%d%H%M%S"),
    "digits as a number": lambda when: when.dt.strftime("%Y%m%d%H%M%S").astype(np.int64),
    "UTC": spelled("%Y-%m-%d %H:%M:%S UTC"),
    "basic ISO": spelled("%Y%m%dT%H%M%SZ"),
    "an offset": spelled("%Y-%m-%d %H:%M:%S+01"),
    "slashes and PM": spelled("%Y/%m/%d %I:%M:%S %p"),
    "a month's name": spelled("%d %b %Y %H:%M:%S"),
    "Python's dates": lambda when: when.astype(object),
    "categories": lambda when: when.astype(str).astype("category"),
}
OF_THE_DAY = {
    "plain": spelled("%H:%M:%S"),
    "an offset": spelled("%H:%M:%S+01"),
    "PM": lambda when: when.dt.strftime("%I:%M:%S %p").str.lstrip("0"),
    "Python's times": lambda when: when.dt.time,
    "durations": lambda when: when - when.dt.normalize(),
}


@pytest.mark.parametrize("begins", ["2024-03-01 12:30", "2024-03-01 23:30"])
@pytest.mark.parametrize("form", WITH_A_DATE)
def test_a_whole_moment(form, begins):
    log = fleet(begins)
    clean = split(log, unix(log["when"]))
    assert len(clean) == 24
    assert_same_trips(split(log, WITH_A_DATE[form](log["when"])), clean)


@pytest.mark.parametrize("form", OF_THE_DAY)
def test_times_of_day_need_their_date_at_midnight(form):
    noon, night = fleet("2024-03-01 12:30"), fleet("2024-03-01 23:58")
    assert_same_trips(split(noon, OF_THE_DAY[form](noon["when"])), split(noon, unix(noon["when"])))
    times = OF_THE_DAY[form](night["when"])
    for dates in (
        night["when"].dt.date,
        night["when"].dt.strftime("%Y%m%d").astype(int),
        night["when"].astype(str),
    ):
        assert_same_trips(split(night.assign(date=dates), times), split(night, unix(night["when"])))
    for log in (night, night.sample(frac=1, random_state=0)):
        with pytest.raises(ValueError, match="pass midnight"):
            split(log, times)


def test_arrow_timestamps():
    pytest.importorskip("pyarrow")
    log = fleet("2024-03-01 12:30")
    for kind in ("timestamp[ms][pyarrow]", "timestamp[us, tz=UTC][pyarrow]"):
        assert_same_trips(split(log, log["when"].astype(kind)), split(log, unix(log["when"])))


@pytest.mark.parametrize(
    ("spell", "cause"),
    [
        (lambda when: unix(when) / 86400 + 25569, "may be days"),
        (lambda when: unix(when) / 86400 + 2440587.5, "may be days"),
        (lambda when: (unix(when) - unix(when).min()) * 1000, "may be milliseconds"),
        (spelled("%Y-%m-%d %H:%M"), "too coarse"),
        (lambda when: when.dt.strftime("%H%M%S").astype(int), "run together"),
        (lambda when: (unix(when) % 10**4).map("{:.1f}".format).str.replace(".", ","), "decimal point"),
        (lambda when: (unix(when) % 10**5).map("{:,.0f}".format), "decimal point"),
        (spelled("%Y-%m-%d"), "the same time"),
    ],
)
def test_times_that_cannot_be_right_are_refused(spell, cause):
    log = fleet("2024-03-01 12:30", seconds=20)
    log["time"] = spell(log.pop("when"))
    with pytest.raises(ValueError, match=cause):
        ub.split_trips(log, by="taxi", time="time")
    with pytest.raises(ValueError, match=cause):
        fitted(dict(list(log.groupby("taxi"))))


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_local_times_through_the_autumn_change_are_refused(is_shuffled):
    log = fleet("2024-10-27 00:00" if is_shuffled else "2024-10-27 00:58")
    if is_shuffled:  # Each taxi's second trip begins an hour after its first.
        later = log.assign(
            when=log["when"] + pd.Timedelta(seconds=3607),
            x=log["x"][::-1].to_numpy(),
            y=log["y"][::-1].to_numpy(),
        )
        log = pd.concat(
            [log[log["when"] < "2024-10-27 00:50"], later[later["when"] < "2024-10-27 01:50"]]
        ).sample(frac=1, random_state=0)
    local = log["when"].dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    assert_same_trips(split(log, local.astype(str)), split(log, unix(log["when"])))
    with pytest.raises(ValueError, match="clocks"):
        split(log, local.dt.tz_localize(None))


@pytest.mark.parametrize("cell", ["0000-00-00 00:00:00", r"\N", "?"])
@pytest.mark.parametrize("spell", [spelled("%Y-%m-%d %H:%M:%S"), lambda when: unix(when).astype(str)])
def test_one_unreadable_cell_is_an_incomplete_row(cell, spell):
    log = fleet("2024-03-01 12:30")
    found = split(log, spell(log["when"]).mask(log.index == 5, cell))
    assert found.dropped["incomplete"] == 1
    assert_same_trips(found, split(log.drop(5), unix(log["when"])))


@pytest.mark.parametrize("form", ["milliseconds", "digits", "basic ISO", "UTC", "date and time"])
@pytest.mark.slow
def test_the_command_reads_what_python_does(cli, tmp_path, form):
    log = fleet("2024-03-01 23:30").assign(firm=lambda log: log["taxi"] // 2, cab=lambda log: log["taxi"] % 2)
    expected = fitted(split(log.drop(5), unix(log["when"])))
    when = log.pop("when")
    log["time"] = WITH_A_DATE.get(form, spelled("%H:%M:%S"))(when).astype(str).mask(log.index == 5, r"\N")
    log.assign(Date=when.dt.date).to_csv(tmp_path / "fixes.csv", index=False)
    given = [f"--{name}={ROOT}/examples/town/{name}.csv" for name in ("links", "nodes")]
    given += [f"--{name}={tmp_path}/{name}.csv" for name in ("fixes", "out", "left-out", "fixes-out")]
    given += ["--split-by=firm", "--split-by=cab", "--feature=length", "--feature=main", "--feature=u_turn"]
    given += ["--prior-std=5", "--no-errors"]
    done = cli("fit", "routes", *given)
    assert done.status == 0, done.err
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["weight"], expected.weights, rtol=1e-4)
    assert_allclose(pd.read_csv(tmp_path / "left-out.csv")["stray"], expected.left_out["stray"], atol=1e-4)
    assert pd.read_csv(tmp_path / "fixes-out.csv")["trip"].iloc[-1] == "1/1/5"
    if form == "UTC":
        cli("fit", "routes", *given, "--silence=1000", "--stop=1000", "--radius=10", "--no-strays")
        assert pd.read_csv(tmp_path / "left-out.csv")["stray"].tolist() == [0] * 4


@pytest.mark.parametrize(("wait", "noise", "is_silent"), [(90, 10, False), (90, 10, True), (600, 30, False)])
@pytest.mark.slow
def test_fares_are_cut_apart_at_short_or_noisy_stops(wait, noise, is_silent):
    rng, model = np.random.default_rng(0), true_drivers()
    stops = [rng.choice(len(LINKS), 6, replace=False) for _ in range(20)]
    routes = [model.simulate(own[:-1], own[1:], seed=taxi) for taxi, own in enumerate(stops)]
    shifts = [shift(CITY, own, wait, 15, 10, 0, rng).assign(taxi=taxi) for taxi, own in enumerate(routes)]
    log = pd.concat([one.drop_duplicates(["x", "y"]) if is_silent else one for one in shifts])
    log[["x", "y"]] += rng.normal(0, noise, (len(log), 2))
    trips = ub.split_trips(log, by="taxi", time="time")
    assert 95 <= len(trips) <= 105
    exact = fitted([route for own in routes for route in own], None)
    assert errors_apart(fitted(trips), exact) < 3
    if noise == 10:  # A fit cuts a whole shift at its stops too.
        assert errors_apart(fitted([own for _, own in log.groupby("taxi")]), exact) < 3
    assert len(ub.split_trips(log, by="taxi", time="time", stop=700, silence=700)) == 20


def test_walking_is_not_a_stop():
    rng, times = np.random.default_rng(0), np.arange(0, 1200.0, 2)
    along = 1.2 * np.where(times < 500, times, np.maximum(times - 300, 500))
    log = pd.DataFrame({"x": rng.normal(along, 10), "y": rng.normal(0, 10, len(times)), "t": times, "who": 1})
    trips = ub.split_trips(log, by="who", time="t")
    assert len(trips) == 2
    assert trips.dropped["stopped"] == pytest.approx(170, abs=30)

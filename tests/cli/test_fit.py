import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.support import ROOT

OPTIONS = {"die": ["maxent", "--prior-std=2"], "office": ["irl", "--prior-std=2", "--horizon=8"]}


@pytest.fixture
def fit(cli, tmp_path):
    """Fit an example, after passing the text of its files through `edit`."""

    def run(example, edit=None, only=None, more=()):
        folder = shutil.copytree(ROOT / "examples" / example, tmp_path / example, dirs_exist_ok=True)
        for path in folder.iterdir():
            if edit and only in (None, path.stem):
                edited = edit(path.read_text())
                path.write_bytes(edited if isinstance(edited, bytes) else edited.encode())
        return cli("fit", *OPTIONS[example], *(f"--{path.stem}={path}" for path in folder.iterdir()), *more)

    return run


def rows(change):
    return lambda text: "\n".join(change(*text.splitlines())) + "\n"


def replacing(old, new, count=1):
    return lambda text: text.replace(old, new, count)


def full_width(text):
    return "".join(chr(ord(letter) + 0xFEE0) for letter in text)


VARIANTS = {
    "semicolons": replacing(",", ";", -1),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": replacing(",", "\t", -1),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": replacing("\n", "\r\n", -1),
    "spaces": replacing(",", " ,  ", -1),
    "quotes": rows(lambda *lines: ['"' + line.replace(",", '","') + '"' for line in lines]),
    "blank rows": replacing("\n", "\n\n,,\n", -1),
    "trailing separators": replacing("\n", ",\n", -1),
    "a title": lambda text: 'Results; "week 3, final\n\n' + text,
    "row numbers": rows(lambda head, *body: ["," + head, *(f"{i},{line}" for i, line in enumerate(body))]),
    "remarks": rows(lambda head, *body: [head + ",Remarks", *(line + ",checked" for line in body)]),
    "shuffled rows": rows(lambda head, *body: [head, *np.random.default_rng(0).permutation(body)]),
}


@pytest.mark.parametrize("example", OPTIONS)
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.slow
def test_a_file_as_people_save_it_gives_the_same_answer(fit, example, variant):
    clean, done = fit(example), fit(example, VARIANTS[variant])
    assert (done.status, done.out) == (0, clean.out), done.err


@pytest.mark.parametrize("example", OPTIONS)
def test_letter_case_does_not_matter(fit, example):
    clean = fit(example).out.casefold()
    assert (
        fit(example, rows(lambda head, *body: [head.title().replace("_", " "), *body])).out.casefold()
        == clean
    )
    assert fit(example, str.upper, only="channel").out.casefold() == clean


@pytest.mark.parametrize(
    "slip", [str.upper, "{}.".format, "{}\a".format, "\u200b{}".format, "\x1b[1m{}\x1b[0m".format, full_width]
)
@pytest.mark.slow
def test_a_slip_in_one_cell_matches_a_known_name_and_never_makes_a_new_one(fit, slip):
    clean, edit = fit("office"), replacing(",front,", f",{slip('front')},")
    assert fit("office", edit, "trajectories").out == clean.out
    assert "spell them alike" in fit("office", edit, "channel").err
    assert "spell them alike" in fit("office", replacing("day001", slip("day001")), "trajectories").err


def test_an_accent_is_the_same_however_it_is_encoded(fit):
    def accented(text):
        return text.replace("front", "entre\u0301e", 1).replace("front", "entr\xe9e")

    assert fit("office", accented).out == fit("office").out


def test_a_skipped_step_is_an_empty_one(fit):
    def without_empty_rows(head, *body):
        return [head, *(line for line in body if not line.endswith(",,"))]

    tables = [
        done.out.partition("\n")[2]
        for done in (fit("office"), fit("office", rows(without_empty_rows), "trajectories"))
    ]
    assert tables[0] == tables[1]


def test_the_command_agrees_with_the_library(fit, tmp_path):
    fit("die", more=["--out", tmp_path / "weights.csv"])
    features, counts, channel = (
        pd.read_csv(ROOT / f"examples/die/{name}.csv", index_col=0)
        for name in ("features", "counts", "channel")
    )
    expected = ub.fit_maxent(features, counts["count"], channel, prior_std=2).to_frame(errors=True)
    assert_allclose(
        pd.read_csv(tmp_path / "weights.csv", index_col=0).astype(float), expected.astype(float), rtol=1e-6
    )


def test_the_office_example_recovers_the_weights_it_was_drawn_from(fit, tmp_path):
    fit("office", more=["--out", tmp_path / "weights.csv"])
    table = pd.read_csv(tmp_path / "weights.csv")
    assert np.all(np.abs(table["weight"] - [1, 0.5, -0.8]) < 3 * table["standard_error"])


def test_names_stay_names(fit, tmp_path):
    def rename(text):
        for old, new in {
            "lobby": "NA",
            "hall": "TRUE",
            "office": "007",
            "kitchen": "7",
            "front": "nan",
            "desk": "=1+$x$",
        }.items():
            text = text.replace(old, new)
        return text

    fit("office", more=["--out", tmp_path / "plain.csv"])
    fit("office", rename, more=["--out", tmp_path / "odd.csv", "--plot", tmp_path / "odd.svg"])
    plain, odd = (pd.read_csv(tmp_path / name) for name in ("plain.csv", "odd.csv"))
    assert_allclose(odd["weight"], plain["weight"], atol=1e-8)
    assert odd["feature"][0] == "'=1+$x$"
    assert "<!-- =1+$x$ -->" in (tmp_path / "odd.svg").read_text()


@pytest.mark.parametrize(
    ("example", "name", "edit", "message"),
    [
        (
            "die",
            "counts",
            replacing("two", "too"),
            "counts.csv, row 3: observation is 'too', which is not one of",
        ),
        ("die", "counts", replacing("two", "one"), "row 3: it has the same observation as row 2"),
        (
            "die",
            "counts",
            lambda _: "observation;count\none;1,234\n",
            "row 2: count is '1,234', where ',' could mark",
        ),
        (
            "die",
            "counts",
            lambda _: "observation;count\none;1.234\n",
            "where '.' could mark decimals or thousands",
        ),
        (
            "die",
            "counts",
            lambda _: "observation,count\none,1,234\n",
            "row 2: column 3 holds '234', but has no heading",
        ),
        (
            "die",
            "counts",
            lambda _: "observation,count\n\none,-1\n",
            "row 3: count is '-1', which is negative",
        ),
        ("die", "counts", lambda _: "observation,count\none,\n", "row 2: count is empty"),
        ("die", "counts", replacing("count", "n"), "needs a count column"),
        ("die", "counts", lambda _: "observation,count\n", "no data under its header"),
        ("die", "counts", lambda _: "", "needs a header row"),
        ("die", "counts", lambda text: text.encode("utf-16"), "save it as CSV UTF-8"),
        ("die", "counts", lambda text: text.encode("utf-16-le"), "row 1: a NUL byte"),
        ("office", "channel", replacing(",0.", ",0\0."), "row 2: a NUL byte"),
        ("die", "counts", replacing("two", '"two'), "unclosed quote"),
        ("die", "features", replacing("pips", "pips,pips"), "two columns are headed 'pips'"),
        ("die", "features", lambda text: text + "Total,21\n", "row 8: element is 'Total', which looks like"),
        ("office", "channel", replacing("hall,front", "hall,Front"), "'Front', but 'front' in row 2"),
        ("office", "trajectories", replacing("day001,1", "DAY001,1"), "row 3: trajectory is 'DAY001', but"),
        ("die", "channel", replacing("0.7", "0.6"), "from element 'one' sums to 0.9"),
        (
            "office",
            "transitions",
            replacing("lobby,stay,lobby,1.0\n", ""),
            "state 'lobby', action 'stay' sums to 0",
        ),
        ("office", "transitions", replacing("next_state", "next"), "it lacks next_state"),
        ("office", "features", replacing("hall,stay,0,0,0\n", ""), "no row for state 'hall', action 'stay'"),
        (
            "office",
            "trajectories",
            replacing("day001,1", "day001,0"),
            "row 3: it has the same trajectory and step as row 2",
        ),
        (
            "office",
            "trajectories",
            replacing("day001,1", "day001,8"),
            "row 3: step is '8', but with a horizon of 8",
        ),
        ("office", "trajectories", replacing("day001,1", "day001,1.5"), "row 3: step is '1.5'"),
        ("office", "trajectories", replacing("action", "actions"), "the column 'actions' would be ignored"),
        (
            "office",
            "channel",
            lambda text: text.replace("hall,back", "hall,roof"),
            "'back', which cannot happen at step 0 of trajectory 'day",
        ),
    ],
)
def test_a_bad_file_gets_its_row_and_cause(fit, example, name, edit, message):
    done = fit(example, edit, only=name)
    assert (done.status, message in done.err) == (2, True), done.err


def test_names_that_differ_only_in_case_can_be_distinct(fit):
    done = fit("die", lambda text: text.replace("one", "aa").replace("two", "Aa").replace("three", "AA"))
    assert done.out.splitlines()[:4] == fit("die").out.splitlines()[:4]


def test_an_input_is_never_overwritten(fit, tmp_path):
    done = fit("die", more=["--out", tmp_path / "die/counts.csv"])
    assert (done.status, "already an input" in done.err) == (2, True)


def test_an_unconverged_fit_says_so(fit):
    done = fit("office", more=["--max-iter=2", "--estimator=em"])
    assert (done.status, "Did not converge" in done.out, "raise max_iter" in done.err) == (3, True, True)


def test_a_file_read_in_many_chunks_gives_the_same_answer(fit, monkeypatch):
    clean = fit("office")
    monkeypatch.setattr("umaxent_bench.core.tables._CHUNK_ROWS", 97)
    assert fit("office").out == clean.out

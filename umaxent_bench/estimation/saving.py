"""Saved fits: a record and a model, in one archive. docs/using.md gives the format.

Loading goes through the same checks as any other input, since kernels trust their indices.
"""

import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from umaxent_bench.core import arrays
from umaxent_bench.core.archives import Archive, labels, unpacked
from umaxent_bench.core.inputs import Document
from umaxent_bench.core.writing import write_file

from .record import Record
from .terms import fitted

KIND = "umaxent-bench fit"
FORMAT = 5
_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError),  # From a header that is wrong.
    *(EOFError, OSError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error),
)


class Codec(NamedTuple):
    """How one subject's model goes into an archive, and comes back."""

    write: Callable[[Any, Archive], Document]
    read: Callable[[Document, Archive, Record], Any]


def save(path: str | os.PathLike[str], kind: str, record: Record, model: object, codec: Codec) -> None:
    archive = Archive()
    header = {
        "kind": KIND,
        "format": FORMAT,
        "type": kind,
        "weights": archive.put(record.weights),
        **{name: getattr(record, name) for name in ("converged", "iterations", "residual", "log_likelihood")},
        "prior_std": record.prior_std,
        "held": record.fixed,
        "counts": (record.n_free, record.n),
        "parameter_names": list(chain(*record.names)),
        "learned": {name: archive.put(values) for name, values in record.learned.items()},
        "parametric": record.parametric,
        "names": record.labels,
        "terms": fitted.write(record.terms, archive),
    }
    write_file(path, archive.packed(header | codec.write(model, archive)))


def load(path: str | os.PathLike[str], codecs: Mapping[str, Codec]) -> tuple[str, Record, Any]:
    with Path(path).open("rb") as file:
        try:
            header, archive = unpacked(file)
            if header["kind"] != KIND:
                raise ValueError("it holds something else")
            if header["format"] in range(1, FORMAT + 1):
                header = _from_format_1(header) if header["format"] == 1 else header
                header = _from_format_2(header) if header["format"] < 3 else header
                header = _from_format_3(header) if header["format"] < 4 else header
                record = _record(header, archive)
                return header["type"], record, codecs[header["type"]].read(header, archive, record)
        except _DAMAGE as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is damaged, or is not a saved fit: {cause}") from None
    raise ValueError(
        f"{path} has format {header['format']!r}, from a newer release; this one reads 1 to {FORMAT}"
    )


def _from_format_1(header: Document) -> Document:
    """It had one task, no terminal states and no fixed weights, and did not record the prior."""
    newer: Document = {**header, "prior_std": None, "held": []}
    if "mdps" in header:
        mdps = [{**mdp, "terminal": []} for mdp in header["mdps"]]
        newer |= {"has_tasks": False, "tasks": [{"mdps": mdps, "sensors": 0}], "sensors": [header["sensors"]]}
    return newer


def _from_format_2(header: Document) -> Document:
    """It had no terms. A route fit had one dense table of features, one kind, and a plain GPS."""
    newer: Document = {**header, "terms": {}}
    if "link_ids" in header:
        newer |= {"features": [header["features"]], "has_tasks": False}
        newer |= dict.fromkeys(["shares", "sensor", "nodes", "trip_ids"])
    return newer


def _from_format_3(header: Document) -> Document:
    """A route fit had no strays."""
    return {**header, "strays": None}


def _record(header: Document, archive: Archive) -> Record:
    weights = arrays.floats("weights", archive[header["weights"]], {1: "(K,)", 2: "(kinds, K)"})
    learned = {
        name: arrays.floats(name, archive[array], {1: "(n,)"}) for name, array in header["learned"].items()
    }
    names = labels(header["parameter_names"])
    n_free, n = header["counts"]
    prior_std = header["prior_std"]
    if len(names) != weights.size + sum(map(len, learned.values())) or not set(header["parametric"]) <= set(
        learned
    ):
        raise ValueError("its parameters and their names do not fit one another")
    return Record(
        arrays.read_only(arrays.require_finite("weights", weights)),
        bool(header["converged"]),
        int(header["iterations"]),
        float(header["residual"]),
        None if header["log_likelihood"] is None else float(header["log_likelihood"]),
        arrays.read_only(arrays.floats("prior_std", prior_std, {1: "(K,)"}))
        if isinstance(prior_std, list)
        else prior_std,
        float(n_free),
        arrays.positive_number("its count of trajectories", n),
        [names],
        [int(k) for k in header["held"]],
        learned,
        list(header["parametric"]),
        header["names"] and dict(header["names"]),
        fitted.read(header["terms"], archive),
    )

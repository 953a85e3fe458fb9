"""The options that add terms to a reward, and the table of what those learned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    import pandas as pd

    from umaxent_bench.core.inputs import Document
    from umaxent_bench.estimation.terms.contract import Term
    from umaxent_bench.estimation.terms.fitted import FittedTerms

Smooth = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FEATURE[,FEATURE]|all",
        help="Add any smooth function of these features to the reward. May be repeated.",
    ),
]
TermsOut = Annotated[
    Path | None,
    typer.Option(metavar="CSV", help="Write what each term adds to the reward, and its error, here."),
]


def effects_option(choices: str, whose: str = "Add") -> object:
    return typer.Option(metavar=choices, help=f"{whose} a learned number for each of these. May be repeated.")


def terms_of(
    features: Sequence[str],
    columns: Mapping[str, Sequence[str]],
    effects: Sequence[str] | None,
    smooth: Sequence[str] | None,
    out: Path | None,
    kind_effects: Sequence[str] | None = None,
) -> Document | None:
    """`columns` has, for each word that --effects may name, the columns of labels that it stands for."""
    from umaxent_bench.estimation.terms import effects as effects_term
    from umaxent_bench.estimation.terms import smooth as smooth_term

    terms: dict[str, Term] = {}
    for flag, texts in (("--effects", effects), ("--kind-effects", kind_effects)):
        per_kind = flag == "--kind-effects"
        for text in texts or ():
            words = _named(flag, text, "labels", list(columns))
            by = dict.fromkeys(column for word in words for column in columns[word])
            name = " and ".join(words) + " effects" + " by kind" * per_kind
            terms[name] = effects_term.Effects(*by, per_kind=per_kind)
    for text in smooth or ():
        is_all = text.strip().casefold() == "all" and text not in features
        words = list(features) if is_all else _named("--smooth", text, "features", features)
        terms["smooth" if is_all else f"smooth in {' and '.join(words)}"] = smooth_term.Smooth(*words)
    if out and not terms:
        raise ValueError("--terms-out needs --effects or --smooth")
    return terms or None


def _named(flag: str, text: str, kind: str, choices: Sequence[str]) -> list[str]:
    from umaxent_bench.core.tables import Names

    names = Names(kind, choices)
    found = []
    for word in [text] if names.code(text) is not None else text.split(","):
        if (code := names.code(word)) is None:
            raise ValueError(f"{flag}: {word.strip()!r} is not one of {names}")
        found.append(choices[code])
    return list(dict.fromkeys(found))


def terms_table(
    terms: FittedTerms,
    entries: pd.DataFrame,
    task_column: str | None,
    tasks: Sequence[str],
    errors: FittedTerms,
) -> pd.DataFrame:
    """`entries` names each entry of the reward. The result adds columns for each term and its errors."""
    import pandas as pd

    columns = {"": terms, " error": errors}
    tables = []
    for number, task in enumerate(tasks or [None]):
        table = entries.reset_index(drop=True)
        for suffix, own_terms in columns.items():
            for name, term in own_terms.items():
                kinds = term.coefficients.shape[1:]
                values = term.rewards[number].reshape(-1, *kinds or [1])
                values = values.repeat(len(table) // len(values), axis=0)  # It may not depend on the action.
                names = [f"{name} {kind}" for kind in range(*kinds)] if kinds else [name]
                table[[f"{one}{suffix}" for one in names]] = values
        if task is not None:
            table.insert(0, task_column, task, allow_duplicates=True)
        tables.append(table)
    return pd.concat(tables)

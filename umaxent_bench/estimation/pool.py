"""The likelihood of all the data: a sum over tasks of a mixture over kinds, for any subject."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from umaxent_bench.core.arrays import DivergenceError
from umaxent_bench.core.caching import cached
from umaxent_bench.core.threads import in_parallel, thread_count
from umaxent_bench.kernels.types import NO_MATRIX, NO_VECTOR, Floats, Integers
from umaxent_bench.kernels.vectors import Curvature, dot

from .model.kinds import ONE_KIND, Kinds, joint_logs, mixed
from .model.likelihood import Domain, Likelihood, Logs
from .model.table_gradient import TableGradient
from .model.unknown import WEIGHTS, TableValues
from .parameters.blocks import Gradients, LinearGradient, joined
from .terms.contract import BoundTerm, add_to

Result = TypeVar("Result")

_KEPT_CELLS = 2 * 10**5  # Past this many cells over all tasks, each task frees its buffers after use.
_SHARED_CELLS, _MOST_SHARES = 2 * 10**4, 8  # Tasks of this size are worth sharing among threads.


class TaskData(NamedTuple):
    """Some of the data, with their own domain."""

    domains: Sequence[int]  # For each kind, its place among the pool's.
    likelihoods: Callable[[], Sequence[Likelihood]]  # Makes one for each kind, with buffers of its own.
    sample_weights: Floats  # One for each of its tracks, trips or counts.
    numbers: Integers | None = None  # The numbers of those among all the data, or None if they are all of it.
    cells: int = 0  # Roughly the size of those buffers.
    kinds_share_nothing: bool = False  # If so, each kind may be evaluated on a thread of its own.


class Pool(NamedTuple):
    domains: Sequence[Domain]
    tasks: Sequence[TaskData]
    n: float  # The total of the sample weights.
    kinds: Kinds = ONE_KIND
    terms: Sequence[BoundTerm] = ()  # One that the tables leave out is 0.

    def reward(self, domain: int, kind: int, tables: TableValues) -> Floats:
        reward = self.domains[domain].reward(self.kinds.weights(tables, kind))
        for term in self.terms:
            if term in tables:
                add_to(reward, term.designs[domain].values(tables[term][term.part_of(kind)]))
        return reward

    def set_rewards(self, task: TaskData, likelihoods: Sequence[Likelihood], tables: TableValues) -> None:
        for kind, likelihood in enumerate(likelihoods):
            self.set_reward(task, kind, likelihood, tables)

    def set_reward(self, task: TaskData, kind: int, likelihood: Likelihood, tables: TableValues) -> None:
        try:
            likelihood.set_reward(self.reward(task.domains[kind], kind, tables), tables)
        except DivergenceError as loop:
            raise self.in_weights(loop, task.domains[kind], kind) from None

    def in_weights(self, loop: DivergenceError, domain: int, kind: int) -> DivergenceError:
        """Restate a loop whose gradient is in one kind's reward."""
        among = np.arange(self.kinds.number) == kind if self.kinds.own_weights else np.ones(1)
        gradient = np.outer(among, self.domains[domain].totals(loop.gradient)).ravel()
        return DivergenceError(str(loop), loop.gain, gradient)

    def joint_logs(self, likelihoods: Sequence[Likelihood], tables: TableValues) -> Logs:
        """Return the (kinds, units) logs of share times likelihood, once the rewards are set."""
        return joint_logs([one.log_likelihoods() for one in likelihoods], self.kinds.shares(tables).values)


class _Sum(NamedTuple):
    """Some tasks' share of the mean log-likelihood."""

    value: float
    in_weights: Floats
    in_others: dict[Hashable, Any]  # An array for each term, and a TableGradient for each learned table.
    curvatures: dict[Hashable, Floats] | None = None  # By the number of a kind's weights, or by term.

    def plus(self, other: "_Sum") -> "_Sum":
        both = self.curvatures and other.curvatures and _merged(self.curvatures, other.curvatures)
        in_others = _merged(self.in_others, other.in_others)
        return _Sum(self.value + other.value, self.in_weights + other.in_weights, in_others, both)


def _merged(left: Mapping[Hashable, Any], right: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    total = dict(left)
    for key, part in right.items():
        if key in total:
            part = part.plus(total[key]) if isinstance(part, TableGradient) else part + total[key]
        total[key] = part
    return total


class _Mixture:
    """One task's likelihoods."""

    def __init__(self, pool: Pool, task: TaskData, holds_membership: bool) -> None:
        self._pool = pool
        self._holds_membership = holds_membership
        self._held: tuple[Floats, Floats] | None = None
        self._task = task
        self.likelihoods = task.likelihoods()
        for likelihood in self.likelihoods if holds_membership else ():
            likelihood.hold_membership()

    def evaluate(self, tables: TableValues) -> _Sum:
        pool = self._pool
        if pool.kinds.learned_shares is None:
            pool.set_reward(self._task, 0, self.likelihoods[0], tables)
            return self._of_kind(0, None, tables)
        self._for_each_kind(lambda kind: pool.set_reward(self._task, kind, self.likelihoods[kind], tables))
        logs, membership = self._held or self._mixed(tables)
        value = self._mean(logs)
        if not value > -np.inf:
            return _Sum(value, tables[WEIGHTS], {})
        parts = self._for_each_kind(lambda kind: self._of_kind(kind, membership[kind], tables))
        total = reduce(_Sum.plus, parts)
        in_shares = TableGradient.of_counts(pool.kinds.shares(tables), membership.dot(self._weights))
        return _Sum(
            value + total.value,
            np.concatenate([part.in_weights for part in parts])
            if pool.kinds.own_weights
            else total.in_weights,
            _merged(total.in_others, {pool.kinds.learned_shares: in_shares}),
        )

    def value(self, tables: TableValues) -> float:
        self._pool.set_rewards(self._task, self.likelihoods, tables)
        if self._pool.kinds.learned_shares is None:
            return self._mean(self.likelihoods[0].log_likelihoods().total)
        return self._mean(self._mixed(tables)[0])

    @cached
    def _weights(self) -> Floats:
        return self._task.sample_weights / self._pool.n

    @cached
    def _weighs_all(self) -> bool:
        return bool(self._weights.all())

    def _mean(self, logs: Floats) -> float:
        """A unit of no weight may be impossible."""
        counted = logs if self._weighs_all else np.where(self._weights > 0, logs, 0.0)
        return dot(self._weights, counted)

    def _for_each_kind(self, function: Callable[[int], Result]) -> list[Result]:
        """Where there are enough large kinds, they share the threads better than each one's own work does."""
        kinds = range(len(self.likelihoods))
        is_large = self._task.kinds_share_nothing and self._task.cells >= _SHARED_CELLS * len(kinds)
        if is_large and len(kinds) >= thread_count():
            return in_parallel(function, kinds)
        return list(map(function, kinds))

    def _mixed(self, tables: TableValues) -> tuple[Floats, Floats]:
        of_kinds = self._for_each_kind(lambda kind: self.likelihoods[kind].log_likelihoods())
        joint, shared = joint_logs(of_kinds, self._pool.kinds.shares(tables).values)
        logs, membership = mixed(joint)
        found = logs + shared, membership
        if self._holds_membership:
            self._held = found
        return found

    def _of_kind(self, kind: int, membership: Floats | None, tables: TableValues) -> _Sum:
        """In a mixture the value is the barrier's alone, since the kinds' likelihoods do not add up."""
        value, in_reward, in_tables, barrier = self.likelihoods[kind].gradient(membership)
        domain = self._task.domains[kind]
        in_others: dict[Hashable, Any] = dict(in_tables)
        for term in self._pool.terms:
            if term in tables:
                in_others[term] = term.placed(term.designs[domain].pull_back(in_reward), kind)
        own = value if membership is None or not value > -np.inf else 0.0
        return _Sum(own - barrier, self._pool.domains[domain].totals(in_reward), in_others)

    def curvatures(self, terms: Sequence[BoundTerm]) -> dict[Hashable, Floats]:
        total: dict[Hashable, Floats] = {}
        for kind, likelihood in enumerate(self.likelihoods):
            own: dict[Hashable, Floats] = {}
            if terms:
                of_entries = likelihood.curvature()
                domain = self._task.domains[kind]
                own = {term: term.placed(term.designs[domain].curvature(of_entries), kind) for term in terms}
            if (of_weights := likelihood.weight_curvature()) is not None:
                own[kind if self._pool.kinds.own_weights else 0] = of_weights
            total = _merged(total, own) if total else own
        return total


class PooledLikelihood:
    """The mean log-likelihood as a function of the weights, the terms' coefficients and the learned tables.

    Where the tasks' buffers are too many to keep, the curvature cannot wait until it is asked for. It is then
    worked out in the first evaluation and in the one after each request, which is near enough.
    """

    def __init__(self, pool: Pool, holds_membership: bool = False) -> None:
        """With `holds_membership`, each unit stays as the first evaluation shared it among the kinds.

        Only the gradients then mean anything. They are those of an M-step.
        """
        self._pool = pool
        self._tasks = [_Mixture(pool, task, holds_membership) for task in pool.tasks]
        self._keeps_buffers = True
        self._shares = [self._tasks]
        if (count := len(pool.tasks)) > 1:
            cells = sum(task.cells for task in pool.tasks)
            self._keeps_buffers = cells <= _KEPT_CELLS
            if cells >= _SHARED_CELLS * count:
                self._shares = [self._tasks[i::_MOST_SHARES] for i in range(min(_MOST_SHARES, count))]
        self._terms: Sequence[BoundTerm] = ()
        self._curvatures: dict[Hashable, Floats] | None = None
        self._wants_curvatures = not self._keeps_buffers

    def evaluate(self, tables: TableValues) -> tuple[float, Gradients]:
        if self._pool.terms:
            self._terms = [term for term in self._pool.terms if term in tables]
        if len(self._tasks) == 1:
            total = self._tasks[0].evaluate(tables)
        else:
            total = reduce(_Sum.plus, in_parallel(partial(self._sum_over, tables), self._shares))
        if self._keeps_buffers or total.curvatures is not None:
            self._curvatures = total.curvatures
            self._wants_curvatures = False
        gradients = total.in_others
        gradients[WEIGHTS] = LinearGradient(total.in_weights, self._weight_curvature)
        for term in self._terms:
            gradients[term] = LinearGradient(
                gradients.get(term, NO_VECTOR), partial(self._term_curvature, term)
            )
        return total.value, gradients

    def value(self, tables: TableValues) -> float:
        if len(self._tasks) == 1:
            return self._tasks[0].value(tables)

        def of_task(task: _Mixture) -> float:
            value = task.value(tables)
            self._release(task)
            return value

        return sum(in_parallel(lambda share: sum(map(of_task, share)), self._shares))

    def _release(self, task: _Mixture) -> None:
        if not self._keeps_buffers:
            for likelihood in task.likelihoods:
                likelihood.release()

    def _sum_over(self, tables: TableValues, tasks: Sequence[_Mixture]) -> _Sum:
        def of_task(task: _Mixture) -> _Sum:
            found = task.evaluate(tables)
            if self._wants_curvatures and found.value > -np.inf:
                found = found._replace(curvatures=task.curvatures(self._terms))
            self._release(task)
            return found

        return reduce(_Sum.plus, map(of_task, tasks))

    def _latest_curvatures(self) -> dict[Hashable, Floats]:
        if self._curvatures is None:
            self._curvatures = reduce(_merged, [task.curvatures(self._terms) for task in self._tasks])
        self._wants_curvatures = not self._keeps_buffers
        return self._curvatures

    def _weight_curvature(self) -> Curvature | None:
        found = self._latest_curvatures()
        if 0 not in found:
            return None
        kinds = self._pool.kinds
        parts = [found[kind] for kind in range(kinds.number if kinds.own_weights else 1)]
        return joined([(part, NO_VECTOR) if part.ndim == 2 else (NO_MATRIX, part) for part in parts])

    def _term_curvature(self, term: BoundTerm) -> Curvature:
        return NO_MATRIX, self._latest_curvatures()[term]

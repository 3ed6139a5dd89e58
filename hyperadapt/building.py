"""Puts rows into a store under a plan: when a collection is made, and when it has changed."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from hyperadapt import planner
from hyperadapt.backends.base import Backend, Capabilities, Store
from hyperadapt.dataset import Dataset
from hyperadapt.errors import HyperadaptError, InvalidInputError, RecallError, UnsupportedError
from hyperadapt.indexes import HNSW, AnyIndex
from hyperadapt.plan import Asked, Plan
from hyperadapt.spec.points import Points
from hyperadapt.strategies import AnyStrategy

type Progress = Callable[[str, int, int], None]  # the stage, and how much is done of it


class RecallWarning(UserWarning):
    """A plan was measured to fall short of its target."""


class Draft:
    """A collection being made. Nobody sees it until it is published, whole."""

    def __init__(
        self,
        backend: Backend,
        name: str,
        data: Dataset,
        progress: Progress | None,
        settings: dict[str, Any],
    ) -> None:
        self._backend, self._name, self._data, self._settings = backend, name, data, settings
        self._progress = progress or (lambda stage, done, total: None)
        self._store: Store | None = None
        self._strategy: AnyStrategy | None = None

    def __enter__(self) -> Draft:
        return self

    def __exit__(self, *error: object) -> None:
        if self._store is not None:
            # The error that brought us here says more than one from cleaning up.
            with suppress(HyperadaptError):
                self._store.discard()

    def choose(
        self,
        asked: Asked,
        strategy: AnyStrategy | None,
        index: AnyIndex | None,
        given: Points | None,
    ) -> Plan:
        self._progress("planning", 0, 1)
        refuse_unsupported(self._backend, strategy, index)
        engine = self._backend.capabilities
        plan, met = planner.choose(self._data, engine, asked, strategy, index, given, self.realise)
        if not met and strategy is None:
            raise RecallError(
                f"no plan reaches recall {asked.recall:g} on {self._backend.engine} with these "
                f"vectors. The best was:\n{plan}\n{_advice(self._data, plan)}"
            )
        if not met:
            warn_short(plan)
        if given is not None and plan.index.kind in ("hnsw", "ivf"):
            plan = replace(plan, asked=replace(asked, least_effort=plan.tuning.effort))
        return plan

    def realise(self, plan: Plan) -> Store:
        backend, data = self._backend, self._data
        if self._store is None or plan.strategy != self._strategy:
            if self._store is not None:
                self._store.discard()
                self._store = None
            layout = plan.layout
            if layout.index.label == "flat" and "flat" not in backend.capabilities.indexes:
                layout = replace(layout, index=HNSW())
            refuse_unsupported(backend, plan.strategy, layout.index, layout.dim)
            self._store = backend.create(self._name, layout, plan.to_json(), **self._settings)
            self._strategy, done = plan.strategy, 0
            self._store.reserve(len(data))
            for records in data.records(plan):
                self._progress("writing", done, len(data))
                with self._store.lock:
                    self._store.check(records)
                    self._store.insert(records)
                done += len(records)
            self._progress("writing", done, len(data))
        self._progress("indexing", 0, 1)
        with self._store.lock:
            _build(self._store, plan, backend.capabilities)
        self._progress("indexing", 1, 1)
        return self._store

    def publish(self, plan: Plan) -> Store:
        assert self._store is not None
        store = self._store
        with store.lock:
            store.save_manifest(plan.to_json())
            store.publish()
        self._store = None
        self._progress("planning", 1, 1)
        return store


def replan(store: Store, engine: Capabilities, old: Plan, data: Dataset) -> Plan:
    """Choose again, for the rows as they now are, whatever the user and the engine leave open."""
    strategy = None if engine.rewrites and not old.asked.strategy else old.strategy
    current = old

    def realise(plan: Plan) -> Store:
        nonlocal current
        if plan.strategy != current.strategy:
            # Should this stop halfway, the old count of rows brings the next write back here.
            current = replace(plan, rows=old.rows)
            store.rewrite(plan.layout, current.to_json(), data.records(plan))
        _build(store, plan, engine)
        return store

    index = old.index if old.asked.index else None
    plan, met = planner.choose(data, engine, old.asked, strategy, index, None, realise)
    store.save_manifest(plan.to_json())
    if not met:
        warn_short(plan)
    return plan


def warn_short(plan: Plan) -> None:
    warnings.warn(
        f"{plan.strategy.name} on {plan.index.label} reaches recall {plan.recall:.3f} on these "
        f"vectors, short of {plan.asked.recall:g}",
        RecallWarning,
        stacklevel=4,
    )


def refuse_unsupported(
    backend: Backend, strategy: AnyStrategy | None, index: AnyIndex | None, dim: int = 1
) -> None:
    engine, name = backend.capabilities, backend.engine
    if index and ("engine" if index.kind == "engine" else index.label) not in engine.indexes:
        raise UnsupportedError(
            f"{name} has no {index.label} index; it has {', '.join(sorted(engine.indexes))}"
        )
    if strategy and not engine.metrics.issuperset(strategy.metrics):
        raise UnsupportedError(f"{name} lacks the {strategy.metric} metric of {strategy.name}")
    if strategy and len(set(strategy.metrics)) > 1 and not engine.mixed_metrics:
        raise UnsupportedError(f"{name} cannot keep a core beside other shells")
    indexed = index is not None and index.kind != "flat"
    most = (
        min(engine.max_dimension, engine.max_indexed_dimension) if indexed else engine.max_dimension
    )
    if dim > most:
        raise InvalidInputError(
            f"the limit on dimension is {most:,} for {index and index.label} on {name}, "
            f"and these records have {dim:,} numbers"
        )


def _build(store: Store, plan: Plan, engine: Capabilities) -> None:
    # An engine that always keeps an index is scanned by asking for exact probes.
    always_indexed = plan.index.label == "flat" and "flat" not in engine.indexes
    store.build(store.layout.index if always_indexed else plan.index)


def _advice(data: Dataset, plan: Plan) -> str:
    if plan.asked.index:
        return "Leave the index to be chosen, or ask for a lower recall."
    radius = float(data.points([data.gaps.argmin()]).radius[0]) / data.space.scale
    return (
        f"The points reach radius {radius:.1f}, where the engine's float32 cannot tell neighbours "
        "apart. Faiss can scan the originals; or ask for a lower recall."
    )

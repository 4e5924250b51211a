"""A job file as one propagation, for benchmarks and tests of the engine."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nican.base.config import read_toml, validate
from nican_tdwp.engine.problem import Problem
from nican_tdwp.model.job import Job
from nican_tdwp.model.resolved import CollisionJob
from nican_tdwp.numerics.study import Study
from nican_tdwp.reactant.spectrum import initial_level
from nican_tdwp.scattering.collision import Collision
from nican_tdwp.scattering.probability import FluxAnalysis


def load_problem(path: Path, changes: Mapping[str, Any] | None = None) -> Problem:
    """The propagation of a probability job file, with new values at some dotted keys."""
    return load_with_analysis(path, changes)[1]


def load_with_analysis(
    path: Path, changes: Mapping[str, Any] | None = None
) -> tuple[Collision, Problem, FluxAnalysis]:
    """The same, with its collision, and with what turns its fluxes into probabilities."""
    job = validate(Job, read_toml(path).get("tdwp"), path, "tdwp").changed(dict(changes or {}))
    study = Study.of(job, path.parent)
    resolved = study.resolved[0]
    assert isinstance(resolved, CollisionJob)
    collision = Collision(resolved, study.reactant)
    level = initial_level(collision.job, study.reactant, study.modes, lambda *_: None)
    channel = collision.stated_channel(level.reflection)
    analysis = collision.flux_analysis(channel, level)
    return collision, collision.problem(channel, level, analysis), analysis

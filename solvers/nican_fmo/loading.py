"""Turn what the user gave into a checked system."""

import numpy as np

from nican.config import validate
from nican.solver import Source
from nican_fmo.geometry import Geometry
from nican_fmo.job import Job
from nican_fmo.system import Cut, Fragment, System


def load(source: Source) -> System:
    import gemmi

    job = validate(Job, source.table, source.path, "fmo")
    path = source.path.parent / job.geometry if job.geometry else source.path
    rows = [line.split() for line in path.read_text().splitlines()[2:] if line.strip()]
    numbers = np.array([gemmi.Element(row[0]).atomic_number for row in rows])
    positions = np.array([row[1:4] for row in rows], dtype=float)
    listed = job.fragments or [[a + 1, a + 2, a + 3] for a in range(0, len(rows), 3)]
    charges = job.charges or [0] * len(listed)
    return System(
        Geometry(numbers, positions, tuple(range(1, len(rows) + 1)), path),
        tuple(
            Fragment("", tuple(sorted(a - 1 for a in atoms)), charge)
            for atoms, charge in zip(listed, charges, strict=True)
        ),
        tuple(Cut(a - 1, b - 1) for a, b in job.cut_bonds or ()),
        job.basis,
        job.cartesian,
        job.method,
        job.order,
        job.approximations.for_order(job.order),
        job.scf,
        None if job.hybrids is None else np.array(job.hybrids),
    )

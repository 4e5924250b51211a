"""One system from its sweeps to its result."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from nican_fmo.expansion import sweeps
from nican_fmo.expansion.assembly import Findings, assemble
from nican_fmo.expansion.corrections import counterpoise
from nican_fmo.expansion.neighbours import Members
from nican_fmo.expansion.nmers import Structure
from nican_fmo.expansion.records import Monomer, Row, Terms
from nican_fmo.expansion.tasks import Engine
from nican_fmo.model.arrays import Floats
from nican_fmo.model.results import Result
from nican_fmo.resources.costs import TaskCosts, screened_rows
from nican_fmo.running.phases import Phases

_SETTLED = "sweeps"
"""The record that says which sweep was the last."""


class Calculation:
    """Call its methods on every rank of the phases alike."""

    def __init__(self, structure: Structure, hybrid_table: Floats, phases: Phases) -> None:
        self.structure = structure
        self.phases = phases
        self._costs = TaskCosts(structure)
        self.engine = Engine(structure, self._costs.caches, hybrid_table, phases.comm)
        self.sweeps = 0
        self.solved_monomers = 0
        self.response: Floats | None = None
        """The state that a gradient's response starts from, and then the one that it reached."""
        self._last_was_recalled = False

    def run(self) -> Result | None:
        """Compute all of it. The first rank returns the result."""
        return self.finish(self.converge())

    def sweep(self, sweep: sweeps.Sweep, fragments: Iterable[int]) -> dict[int, Monomer]:
        """Solve these fragments in the field that the sweep holds."""
        if self._last_was_recalled:
            # Stored monomers may have felt a slightly different field than was retraced here.
            sweep = replace(sweep, earlier=None)
        solve = self.engine.sweep(sweep)
        recalled_before = self.phases.recalled()
        label = f"sweep {sweep.number}"
        solved = self.phases.run(label, fragments, self._costs.sweep_task, solve, Monomer)
        self._last_was_recalled = self.phases.recalled() > recalled_before
        self.sweeps = sweep.number
        self.solved_monomers += len(solved)
        return solved

    def converge(
        self, start: Sequence[Monomer] = (), tolerance: float | None = None
    ) -> list[Monomer]:
        """Sweep over all fragments until their field has settled, from `start` if it is given."""
        if stored := self._settled_before():
            return stored
        system = self.structure.system
        every = range(self.structure.count)
        monomers = sweeps.converge(
            system,
            self.engine.overlaps(),
            lambda sweep: list(self.sweep(sweep, every).values()),
            self.phases.comm.bcast,
            start,
            tolerance,
        )[1]
        self.phases.put(_SETTLED, {"count": self.sweeps})
        return monomers

    def finish(self, monomers: Sequence[Monomer]) -> Result | None:
        """Run the tasks that follow the sweeps. The first rank returns the result."""
        phases = self.phases
        costs = self._costs
        neighbours = self.structure.neighbours
        settled = self.engine.settle(monomers)
        nmers: dict[Members, Terms] = {}
        gradient = None
        if self.structure.system.job.has_gradient:
            from nican_fmo.running.gradient import dimers_and_gradient

            dimers, gradient, self.response = dimers_and_gradient(
                self.engine, settled, monomers, costs, phases, self.response
            )
            nmers.update(dimers)
        else:
            for label, listed in neighbours.phases().items():
                nmers |= phases.run(label, listed, costs.task, settled.nmer, Terms)
        far = phases.run("far pairs", neighbours.far_rows(), costs.far_task, settled.far, Row)
        screened = screened_rows(self.structure.system)
        screening = phases.run("screening", screened, costs.screening_task, settled.screening, Row)
        subjects = counterpoise.subjects(self.structure)
        vacuum = phases.run("counterpoise", subjects, costs.vacuum_task, settled.in_vacuum, Row)
        if phases.comm.rank:
            return None
        environment_energy = sum(term.energy() for term in settled.environment)
        findings = Findings(monomers, nmers, far, screening, environment_energy, vacuum)
        return replace(assemble(self.structure, findings), gradient=gradient)

    def _settled_before(self) -> list[Monomer]:
        """A settled field is taken as it is, since another release might not repeat its sweeps."""
        [marker] = self.phases.recall([_SETTLED])
        if not marker:
            return []
        tasks = [self._costs.sweep_task(index) for index in range(self.structure.count)]
        records = self.phases.recall([f"sweep {marker['count']}: {task.name}" for task in tasks])
        if not all(records):
            return []
        self.sweeps = marker["count"]
        self.phases.count_as_resumed(self.sweeps * len(tasks))
        return [Monomer(**record) for record in records]

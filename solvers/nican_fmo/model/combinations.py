"""The settings that cannot go together."""

from nican.errors import InputError
from nican_fmo.model.job import FmoJob


def check_combination(job: FmoJob) -> None:
    if job.ligand and job.order == 1:
        raise InputError("`ligand` ranks pair energies, so it needs `order` 2 or 3.")
    if job.solvent and job.order == 1:
        raise InputError("`solvent` screens the pair energies, so it needs `order` 2 or 3.")
    if job.pairs == "ligand" and not job.ligand:
        raise InputError('`pairs = "ligand"` needs a ligand. Name one, as in `--set ligand=LIG`.')
    if job.pairs == "ligand" and job.order == 3:
        raise InputError(
            '`pairs = "ligand"` cannot go with `order = 3`, since trimers enter only the total '
            'energy. Use `order = 2`, or `pairs = "all"`.'
        )

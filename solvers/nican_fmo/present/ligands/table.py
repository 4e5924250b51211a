"""The residue by ligand table. The CSV, the screen and the map all show it."""

from dataclasses import dataclass

import numpy as np

from nican_fmo.model.arrays import Floats, Mask
from nican_fmo.present.views import Json


def entries_of(result: Json) -> list[Json]:
    """Return the ligands of a series, the frames, or the one ligand. Some hold only an error."""
    if "ligands" in result or "frames" in result:
        return list(result.get("ligands") or result["frames"])
    return [result["ligand"]]


def ligands_of(result: Json) -> list[Json]:
    """Return the ligands that have a ranking. Frames give one, which is their mean."""
    if "ligand" in result:
        return [result["ligand"]]
    return [ligand for ligand in result.get("ligands", ()) if "ranking" in ligand]


def in_sequence(ligand: Json, within_angstrom: float = np.inf) -> list[Json]:
    near = [each for each in ligand["ranking"] if each["distance_angstrom"] <= within_angstrom]
    return sorted(near, key=lambda partner: partner["fragment"])


def contact_text(contact: Json) -> str:
    return f"{contact['atom']} of {contact['residue']} to {contact['ligand_atom']}"


def partner_label(partner: Json) -> str:
    """Return its name, with the atom in touch if that belongs to another residue."""
    contact = partner["contacts"][0]
    if contact["residue"] in partner["name"].split("+"):
        return str(partner["name"])
    return f"{partner['name']} ({contact['atom']} of {contact['residue']})"


@dataclass(frozen=True, eq=False)
class ResidueTable:
    partners: list[Json]
    """For each row, in sequence order, its entry in the closest ligand's ranking."""
    ligands: list[Json]
    kcal: Floats
    """By [partner][ligand]."""
    near_cut: Mask
    """Which of those hold a false term from a cut."""

    def cell(self, row: int, column: int, decimals: int) -> str:
        star = "*" if self.near_cut[row, column] else ""
        return f"{self.kcal[row, column]:z.{decimals}f}{star}"

    @classmethod
    def of(cls, result: Json, within_angstrom: float = np.inf) -> "ResidueTable":
        """Keep the rows that any ligand comes this close to."""
        ligands = [entry for entry in entries_of(result) if "ranking" in entry]
        closest: dict[int, Json] = {}
        for ligand in ligands:
            for partner in in_sequence(ligand, within_angstrom):
                known = closest.setdefault(partner["fragment"], partner)
                if partner["distance_angstrom"] < known["distance_angstrom"]:
                    closest[partner["fragment"]] = partner
        rows = {fragment: row for row, fragment in enumerate(sorted(closest))}
        kcal = np.full((len(rows), len(ligands)), np.nan)
        near_cut = np.zeros(kcal.shape, dtype=bool)
        for column, ligand in enumerate(ligands):
            for partner in ligand["ranking"]:
                if partner["fragment"] in rows:
                    kcal[rows[partner["fragment"]], column] = partner["total_kcal"]
                    near_cut[rows[partner["fragment"]], column] = partner["near_cut"]
        return cls([closest[fragment] for fragment in rows], ligands, kcal, near_cut)

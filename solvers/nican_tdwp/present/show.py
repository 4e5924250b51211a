"""Plans and results as tables and sentences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from nican.base.units import show_bytes, show_seconds
from nican.base.views import Table, View
from nican_tdwp.present.product_states import product_tables

Result = dict[str, Any]

_COUNTED = {
    "all": "abstraction and exchange together",
    "abstraction": "abstraction alone",
    "exchange": "exchange alone",
}
_WRITTEN_LAST = {"O", "S", "Se", "F", "Cl", "Br", "I"}


def states_of(result: Result) -> list[Result]:
    return result.get("states") or [result]


def flattened(state: Result) -> Result:
    """A state with each product's own values under keys such as "XY_probability"."""
    flat = dict(state)
    for product, values in state.get("products", {}).items():
        flat |= {f"{product}_{key}": value for key, value in values.items()}
    return flat


def ways_to_react(state: Result) -> dict[str, str]:
    """The heading of each, by the prefix of its keys in `flattened`."""
    if "products" in state:
        return {product: f"{product}: {own['name']}" for product, own in state["products"].items()}
    return {"abstraction": "Abstraction", "exchange": "Exchange"}


def what_counts(result: Result) -> str:
    """For a heading. With spectators, the bond N-Y can break in two ways."""
    counted = result["job"].get("flux", {}).get("products", "all")
    return _COUNTED[counted] if _has_spectators(result) or counted != "all" else "both products"


def _has_spectators(result: Result) -> bool:
    return any(role.startswith("Z") for role in result["reactant"]["elements"])


def state_name(state: Result) -> str:
    if "share_left_out" in state:
        return "thermal"
    if "initial" not in state:
        return f"L={state['L']}"
    initial = state["initial"]
    name = initial["label"]
    rotation = initial["L"]
    if "XW" in initial:
        name += f" with XW v={initial['XW']['v']} j={initial['XW']['j']}"
        rotation, *others = initial["j12"]
        if initial["L"] and initial["XW"]["j"] and not others:
            name += f", j12={rotation}"
    if "J" in initial:
        name += f", J={initial['J']}"
        if min(initial["J"], rotation):
            name += f" K={initial['K']} parity {initial['parity']:+d}"
    return name


def reaction_name(result: Result) -> str:
    elements = dict(result["reactant"]["elements"])
    w = elements.pop("W", "")
    x, y, n, *spectators = elements.values()
    atoms = [y, *spectators, n] if n in _WRITTEN_LAST else [n, y, *spectators]
    counts = {atom: atoms.count(atom) for atom in atoms}
    reactant = "".join(f"{atom}{count if count > 1 else ''}" for atom, count in counts.items())
    collides = "" if result["compute"] == "levels" else f"{x}{'2' if w == x else w} + "
    return f"{collides}{reactant} on {result['reactant']['surface']}"


def show_plan(summary: Result) -> list[View]:
    job = summary["job"]
    grid = [_grid_row(name, axis) for name, axis in job["grid"].items()]
    views: list[View] = [Table("Grid", ("Coordinate", "Range (bohr, rad)", "Points"), grid)]
    if summary["compute"] != "levels":
        arrays = ", ".join(f"{name} {show_bytes(n)}" for name, n in summary["array_bytes"].items())
        several = f"About {summary['tasks']} propagations, the largest with "
        views.append(
            f"{several if summary['tasks'] > 1 else ''}{summary['elements']:,} elements ({arrays}) "
            f"and about {summary['expected_steps']:,} steps of "
            f"{job['propagation']['step_au']:g} a.u."
        )
        views.append(_nodes_that_pay(summary))
    if summary["compute"] == "thermal_rate":
        views.append("These are the commonest levels. The run adds any others that matter.")
    costs = [
        [
            f"{name}{' (this job)' if name == job['accuracy'] else ''}",
            f"{cost['elements']:,}",
            show_bytes(cost["memory_bytes"]),
            show_seconds(cost["core_seconds"]),
        ]
        for name, cost in summary["accuracies"].items()
    ]
    if len({tuple(row[1:]) for row in costs}) > 1:
        views.append(Table("Cost", ("Accuracy", "Elements", "Memory", "On one core"), costs))
    return views


def _nodes_that_pay(summary: Result) -> str:
    def verdict(found: Result) -> str:
        if found["nodes"] == 1:
            return "a second node does not pay"
        return f"up to {found['nodes']} nodes pay, at {found['speed_up']:g} times the speed of one"

    exact = verdict(summary["nodes_that_pay"]["32_bits"])
    rounded = verdict(summary["nodes_that_pay"]["24_bits"])
    text = f"For one propagation, {exact}, by a model of 20-core nodes on a 4 GB/s network."
    if rounded != exact:
        text += f" In the 24 bits that serve all but deep tunnelling, {rounded}."
    if summary["tasks"] > 1:
        text += " Several run side by side, on any number of nodes."
    return text


def _grid_row(name: str, axis: Result | int) -> list[str]:
    if isinstance(axis, int):
        return [name, "", str(axis)]
    span = " to ".join(f"{end:g}" for end in axis.get("range_bohr") or axis.get("range_rad", ()))
    counts = [
        f"{n} {k.removesuffix('points')}".strip(" _") for k, n in axis.items() if "points" in k
    ]
    return [name, span, ", ".join(counts)]


def show_result(result: Result) -> list[View]:
    if result["compute"] == "thermal_rate":
        return list(_thermal(result))
    views: list[View] = []
    for state in states_of(result):
        title = f"{reaction_name(result)}, {state_name(state)}"
        if result["compute"] == "levels":
            views += _levels(title, state, result["reactant"]["harmonic_cm1"])
        else:
            views += [
                *_curves(title, state, what_counts(result)),
                *product_tables(state),
                *_cautions(result, state),
            ]
        if "convergence" in state:
            views += _convergence(state["convergence"])
    return views


def _cell(value: Any, form: str) -> str:
    return "-" if value is None else format(value, form)


def _table(title: str, state: Result, columns: Sequence[tuple[str, str, str]]) -> Table:
    """Each column is a heading, a key and a format. It is left out if the state lacks its key."""
    columns = [column for column in columns if column[1] in state]
    cells = [[_cell(value, form) for value in state[key]] for _, key, form in columns]
    return Table(title, [heading for heading, _, _ in columns], list(zip(*cells, strict=True)))


def _levels(title: str, state: Result, harmonic_cm1: list[float]) -> Iterator[View]:
    energies = state["levels_cm1"]
    more = {"index": range(len(energies)), "above": [e - energies[0] for e in energies]}
    columns = [
        ("Level", "index", "d"),
        ("E (cm-1)", "levels_cm1", ".3f"),
        ("E - E0", "above", ".3f"),
        ("Error", "level_error_cm1", ".2g"),
        ("Label", "labels", "s"),
        ("Weight", "label_weights", ".2f"),
        ("Parity", "parities", "+d"),
    ]
    yield _table(title, state | more, columns)
    modes = ", ".join(f"{frequency:.0f}" for frequency in harmonic_cm1)
    yield f"Energies count from the minimum. Labels give the quanta of the modes at {modes} cm-1."


def _apart(state: Result, key: str, form: str) -> list[tuple[str, str, str]]:
    """A column for each way to react."""
    return [(heading, f"{way}_{key}", form) for way, heading in ways_to_react(state).items()]


def _curves(title: str, state: Result, counted: str) -> Iterator[View]:
    flat = flattened(state)
    energy = ("E (eV)", "collision_energy_ev", ".4g")
    missing = ("|Flux sum - 1|", "flux_sum_error", ".1e")

    if "probability" in state:
        columns = [
            ("P", "probability", ".5g"),
            ("Error", "probability_error", ".1e"),
            ("Model's error", "model_error", ".1e"),
            *_apart(state, "probability", ".4g"),
            ("Non-reactive", "nonreactive_probability", ".4f"),
        ]
        yield _table(f"{title}: {counted}", flat, [energy, *columns, missing])
        return
    columns = [
        ("Cross section (bohr²)", "cross_section_bohr2", ".4g"),
        ("Error", "cross_section_error_bohr2", ".1e"),
        *_apart(state, "cross_section_bohr2", ".4g"),
    ]
    yield _table(f"{title}, J up to {state['J_max']}: {counted}", flat, [energy, *columns, missing])
    if "rate_cm3_per_s" in state:
        columns = [
            ("T (K)", "temperature_k", "g"),
            ("k (cm³/s)", "rate_cm3_per_s", ".3e"),
            ("Error", "rate_error_cm3_per_s", ".1e"),
            *_apart(state, "rate_cm3_per_s", ".3e"),
            ("Electronic factor", "electronic_factor", ".4g"),
        ]
        yield _table(f"Rate constants of {counted}", flat, columns)


def _thermal(result: Result) -> Iterator[View]:
    columns = [
        ("T (K)", "temperature_k", "g"),
        ("k (cm³/s)", "rate_cm3_per_s", ".3e"),
        ("Error", "rate_error_cm3_per_s", ".1e"),
        *_apart(result, "rate_cm3_per_s", ".3e"),
        ("Left out", "share_left_out", ".1%"),
        ("Electronic factor", "electronic_factor", ".4g"),
    ]
    title = f"{reaction_name(result)}: thermal rate constants of {what_counts(result)}"
    yield _table(title, flattened(result), columns)
    temperatures = result["temperature_k"]
    ends = sorted({min(temperatures), max(temperatures)})
    rows = []
    for state in result["states"]:
        row = [state_name(state), f"{state['spin_weight']:g}"]
        for place in map(temperatures.index, ends):
            row += [_cell(state[key][place], ".3g") for key in ("population", "share_of_rate")]
        rows.append(row)
    headings = [f"{what} at {end:g} K" for end in ends for what in ("Population", "Share of k")]
    yield Table("Computed levels", ["Level", "Spin weight", *headings], rows)
    yield "The levels left out are estimated from these. That estimate is in k, and in its error."
    yield from dict.fromkeys(
        text for state in result["states"] for text in _cautions(result, state)
    )


def _cautions(result: Result, state: Result) -> Iterator[str]:
    if _has_spectators(result):
        yield (
            "In abstraction X takes Y, and in exchange it takes Y's place. "
            "flux.products chooses which of them count."
        )
    if state.get("equivalent_atoms", 1) > 1:
        yield f"This is one bond's result times the {state['equivalent_atoms']} equivalent atoms."
    if not all(state["covered"]):
        yield "The packet does not cover the energies marked -. Narrow it, or move its energy."
    if None in state.get("rate_cm3_per_s", ()):
        yield (
            "At the temperatures marked -, most of the rate lies outside the energies, or tunnels "
            'below the noise. Leave energies_ev out, or try accuracy = "high".'
        )
    if not state["flux_died_away"]:
        yield "The flux had not died away. A longer propagation.time_au lowers the errors."
    if not state.get("J_converged", True):
        yield "The sum over J has not converged. Raise J_max, or leave it out."
    if small := state["small_basis"]:
        sizes = ", ".join(f"{k[5:]} {n['stated']} (draft: {n['draft']})" for k, n in small.items())
        yield f"Small basis, so not converged: {sizes}."
    if "model_error" in state:
        yield (
            "One point holds a spectator still, so this is a reduced model. Error is that of "
            "solving it, and the model's error that of the sizes stated for the spectators."
        )
    if partners := state["initial"].get("partners"):
        listed = ", ".join(map(str, partners))
        yield f"This is the mean over the level and its partners by symmetry (level {listed})."
    if state.get("piloted"):
        yield "The errors include the difference from a pilot run on coarser numerics."
    elif "convergence" not in state:
        yield "The errors of the basis and the step are estimates; convergence = true tests them."


def _convergence(report: Result) -> Iterator[View]:
    rows = [
        [
            row["dimension"],
            str(next(iter(row["settings"].values()))),
            f"{row['largest_change']:.1e}",
            f"{row['relative_change']:.2%}",
        ]
        for row in report["dimensions"]
    ]
    yield Table("Convergence", ("Dimension", "Changed to", "Largest change", "Relative"), rows)
    yield f"The result is limited by: {report['limited_by']}."

"""Random masses and geometries, for properties of the coordinates."""

from hypothesis import strategies as st

from tdwp_jobs import hydrogens


@st.composite
def geometries(draw, atoms=(3, 4, 5, 6)):
    """A system of one of these numbers of atoms, and a value for each of its coordinates."""
    count = draw(st.sampled_from(atoms))
    system = hydrogens(draw(st.lists(st.floats(1e3, 1e5), min_size=count, max_size=count)))
    q = {name: draw(st.floats(1, 4)) for name in system.radii}
    q |= {name: draw(st.floats(-3 if "gamma" in name else 0.3, 2.8)) for name in system.angles}
    return system, q

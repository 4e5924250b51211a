"""Choose grids, absorbers and time steps for the accuracy that a job asks for."""

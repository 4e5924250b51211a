"""What a job may add to its pair energies: dispersion and counterpoise."""

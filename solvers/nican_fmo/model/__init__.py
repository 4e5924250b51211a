"""What an FMO job is made of: atoms, fragments, settings and results."""

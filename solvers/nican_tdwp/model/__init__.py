"""What a TDWP job is made of: its settings, and the constants that it uses."""

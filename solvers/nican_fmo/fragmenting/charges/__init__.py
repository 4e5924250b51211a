"""Find each fragment's charge."""

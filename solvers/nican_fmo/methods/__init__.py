"""Electronic structure methods for one molecule. They know nothing of fragments."""

"""Run the manager's own core on a described cluster and a clock that skips ahead."""

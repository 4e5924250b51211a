"""What a propagation keeps on disk: checkpoints, operators and the potential on the grid."""

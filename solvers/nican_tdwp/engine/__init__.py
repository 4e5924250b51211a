"""The propagation engine. Import its modules one by one: `sizes` and `outcome` load quickly."""

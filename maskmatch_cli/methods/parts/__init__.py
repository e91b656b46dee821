"""What methods share: loss terms, thresholds, memories and extra heads."""

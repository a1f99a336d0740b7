"""From predictions to rates, comparisons and warnings."""

"""Analysis of single distributions and texts: token ranks, text scores, sampling noise and divergence."""

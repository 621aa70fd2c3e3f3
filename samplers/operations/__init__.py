"""Tensor operations beneath `Candidates` and the stages: scans, rank selection and input conversion."""

"""The training loop, calibration and certification."""

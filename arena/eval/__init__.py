"""Judging one detector: training, calibration, metrics, prevalence, the fidelity gate and `detect`."""

"""For plug-ins: calibration, AUC, the bootstrap and mixture proportion estimation."""

from arena.eval.bbe import estimate_bbe as estimate_bbe
from arena.eval.calibration import Platt as Platt
from arena.eval.metrics import compute_auc as compute_auc, draw_bootstrap_weights as draw_bootstrap_weights
from arena.eval.prevalence import soft_labels as soft_labels

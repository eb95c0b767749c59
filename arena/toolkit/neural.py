"""For plug-ins: Hugging Face models. Import it inside `needs_neural_extra`."""

from arena.models.embedding import embed_texts as embed_texts
from arena.models.identity import get_model_identity as get_model_identity
from arena.models.neural import (
    copy_to_device as copy_to_device,
    count_parameters as count_parameters,
    load_frozen_model as load_frozen_model,
    load_model as load_model,
    pad_windows as pad_windows,
    select_device as select_device,
    select_fast_dtype as select_fast_dtype,
    sum_over_windows as sum_over_windows,
)
from arena.models.nli import DEFAULT_NLI as DEFAULT_NLI, predict_nli as predict_nli
from arena.models.speedups import (
    compute_packed_logits as compute_packed_logits,
    optimize_network as optimize_network,
    supports_packing as supports_packing,
)
from arena.models.tokens import load_tokenizer as load_tokenizer

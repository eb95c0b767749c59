"""For plug-ins: small edits to English text, each checked in its context."""

from .editor import (
    VOWEL_SOUND as VOWEL_SOUND,
    Edit as Edit,
    Editor as Editor,
    apply_edits as apply_edits,
    get_rule_name as get_rule_name,
    select_compatible_edits as select_compatible_edits,
)
from .lexicon import load_lexicon as load_lexicon
from .sentences import EDITS as EDITS, EditName as EditName

"""Making a user's text safe to show."""

import re

# Control characters, line separators, overrides of writing direction, and halves of surrogate pairs.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """`text` on one line, with every character that would act and not show written as an escape."""
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text)

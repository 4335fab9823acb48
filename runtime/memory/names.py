"""What an object may be called. A name is only ever text: never a path, SQL or markup."""

import unicodedata

from ..errors import FirstsightError
from ..limits import MAX_NAME_CHARACTERS


def check_name(name: str) -> str:
    """The name as it is stored, so that names that read the same are the same."""
    name = unicodedata.normalize("NFC", name).strip()
    if not name:
        raise FirstsightError("the object's name is empty", "give it a name")
    if len(name) > MAX_NAME_CHARACTERS:
        raise FirstsightError(
            f"the object's name has {len(name)} characters", f"use at most {MAX_NAME_CHARACTERS}"
        )
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise FirstsightError(
            f"the name {name!r} holds a control character or a byte that is not text",
            "use printable UTF-8 text on one line",
        )
    return name

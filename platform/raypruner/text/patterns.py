"""Long patterns are written as lists of forms, so that each form can stand on its own line."""

import re


def any_of(*forms: str, indented: bool = False) -> re.Pattern[str]:
    """Compile a pattern that matches any of the forms. With `indented`, space may come first."""
    return re.compile((r"\s*+" if indented else "") + f"(?:{'|'.join(forms)})")

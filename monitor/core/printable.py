"""Text from users or data, made safe to print, store and send."""

import re

# Control characters but for tab and line feed; Unicode's line breaks; those that reverse the direction of what
# follows; and lone surrogates, which stand for the bytes of an argument or a file name that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with each unprintable character as its escape, which means the same in a string of JSON or TOML."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def one_line(text: str) -> str:
    return printable(" ".join(text.splitlines()))

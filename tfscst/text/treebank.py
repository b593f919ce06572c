"""The COCO scorer's tokenizer, in Python: lower-case Penn Treebank tokens without punctuation.

Training and scoring share it, so a model learns the tokens that it is scored on. Unlike the scorer,
it splits scripts without spaces into characters, and drops other scripts' punctuation.
"""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain

import regex

from tfscst.text.characters import has_characters, split_words

VERSION = 2  # runs record it: raise it whenever `tokenize` gives other tokens

_LETTER = r"[\p{L}\p{M}\u200c\u200d]"
_ALNUM = r"[\p{L}\p{M}\p{Nd}\u200c\u200d]"
_END = rf"(?!{_ALNUM})"
_CLITIC = rf"(?:'(?:s|m|d|re|ve|ll)|n't){_END}"
_PIECE = rf"(?:[dol]'(?={_ALNUM}{{2}}))?{_ALNUM}+"  # o'clock stays whole
TAG = r"</?[a-z][a-z0-9_:.-]*/?>"
_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|st|ste|mt|ft|jr|sr|vs|etc|inc|co|corp|ltd|bros|ave|blvd|rd|dept|univ"
    "|lt|sgt|capt|col|gen|gov|sen|rev|jan|feb|apr|jun|jul|aug|sep|sept|oct|nov|dec|calif"
)

# As in a lexer, the longest match wins, and then the earliest rule.
_RULES = [
    rf"{_LETTER}+?(?=n't{_END})",  # do|n't
    _CLITIC,
    rf"'n'|'n{_END}|'em{_END}|'till?{_END}|'cause{_END}|'[2-9]0s{_END}",
    rf"{_PIECE}(?:[-_]{_PIECE})*",  # well-known
    rf"{_ALNUM}+(?:-{_LETTER}+)*(?:/{_ALNUM}+(?:-{_LETTER}+)*){{1,2}}",  # black/white
    rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)+",  # a missing space does not split
    rf"{_ALNUM}[a-z0-9.,]*(?:-[a-z0-9]+)+",  # 1.5-litre
    r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",  # 1,000 and 3:30
    rf"[a-z](?:\.[a-z])*\.|(?:{_ABBREVIATIONS})\.",  # u.s. and st.
    rf"{_PIECE}(?:-{_PIECE})*\.(?=[,;:])",  # a full stop inside a sentence marks an abbreviation
    r"(?-i:[A-Z]+(?:[+&][A-Z]+)+)",  # AT&T
    rf"{_LETTER}+[aeiouy]'(?-i:[aeiouA-Z]){_LETTER}*",  # ma'am
    rf"[#@]{_LETTER}+",
    TAG,  # <unk>
    r"[?!]+|\.+|-+|_+|\*+|\X",
]
_MATCHERS = [regex.compile(rule, regex.IGNORECASE) for rule in _RULES]
_CLITIC_AT = regex.compile(_CLITIC, regex.IGNORECASE).match
# A shortcut past the rules for the commonest case: a plain word before a full stop or comma.
_WORD_AND_STOP = regex.compile(rf"(?!(?:{_ABBREVIATIONS})\.)[a-z]{{2,}}[.,]").fullmatch
_TWO_WORDS = {"cannot", "gonna", "wanna", "gotta", "lemme", "gimme"}  # split after three letters
_PUNCTUATION = regex.compile(
    r"""[?!,:;'`"]|\.+|-+|\p{C}+|[¡¿„‚]|(?![\x00-\u036f\u2000-\u206f])\p{P}"""
)
# The scorer means to drop brackets, but compares their names before lower-casing, so they stay.
BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_PLAIN_FORMS = str.maketrans(
    {"’": "'", "‘": "`", "“": '"', "”": '"', "«": '"', "»": '"', "\xad": ""}
    | {"–": " ", "—": " ", "…": " "}
    | {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}  # full-width ASCII
)


def tokenize(caption: str) -> list[str]:
    """Splits a caption: `A dog's well-worn toy.` gives `a dog 's well-worn toy`.

    No rule looks across a space, so the tokens of each chunk between spaces are remembered.
    """
    chunks = split_words(in_plain_forms(caption).replace("&amp;", "&"))
    return list(chain.from_iterable(map(_tokens_of, chunks)))


def tokenizer_name(references: Iterable[Iterable[str]]) -> str:
    """Returns the tokenizer's name for a score's signature, given each image's references.

    It is `ptb+characters` if any reference has a script without spaces, and otherwise `ptb`.
    """
    on_characters = any(has_characters(caption) for image in references for caption in image)
    return "ptb+characters" if on_characters else "ptb"


def in_plain_forms(text: str) -> str:
    """Returns the text with ASCII for its curly quotes, dashes and full-width letters."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).translate(_PLAIN_FORMS)


@lru_cache(maxsize=2**17)
def _tokens_of(chunk: str) -> tuple[str, ...]:
    """Returns the tokens of a chunk, which is a piece of text without spaces."""
    word = chunk.lower()
    if _WORD_AND_STOP(word):
        word = word[:-1]
    tokens = [word] if word.isalpha() or word in BRACKETS.values() else _split_chunk(chunk)
    parts: list[str] = []
    for token in tokens:
        parts += (token[:3], token[3:]) if token in _TWO_WORDS else (token,)
    return tuple(parts)


def _split_chunk(chunk: str) -> list[str]:
    """Splits a chunk by the longest matching rule at each position, and drops punctuation."""
    if _PUNCTUATION.fullmatch(chunk):
        return []
    if has_characters(chunk):  # `split_words` has already made it a single character
        return [chunk]

    def end_with_clitic(end: int) -> int:
        """A word that stops before a clitic counts the clitic towards its length."""
        clitic = _CLITIC_AT(chunk, end)
        return clitic.end() if clitic else end

    tokens = []
    start = 0
    while start < len(chunk):
        matches = (rule.match(chunk, start) for rule in _MATCHERS)
        end = max((match.end() for match in matches if match), key=end_with_clitic)
        token = chunk[start:end].lower()
        if not _PUNCTUATION.fullmatch(token):
            tokens.append(BRACKETS.get(token, token))
        start = end
    return tokens

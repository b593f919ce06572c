"""The words that a model can read and write: how they are counted and chosen, and their ids."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, chain, takewhile

from tfscst.support.errors import InputError
from tfscst.support.terminal import log
from tfscst.text.characters import join_characters, split_words
from tfscst.text.tokenizer import NO_STYLE, CaptionStyle, GraphText, SpecialTokens
from tfscst.text.treebank import tokenize

PAD, BOS, EOS, UNKNOWN = range(4)
FIRST_WORD = 4
WORD_TOKENS = SpecialTokens(PAD, BOS, EOS, UNKNOWN, banned=(PAD, BOS, UNKNOWN))
_SPECIAL_NAMES = ("<pad>", "<bos>", "<eos>", "<unk>")
_LEAST_COVERAGE = 0.8


class Vocabulary:
    """A `Tokenizer` whose tokens are the scorer's lower-case words.

    Args:
        words: they get the ids from 4 up, after padding, BOS, EOS and the unknown token. The
            vocabulary's length includes those four.
        spellings: how to write the words that are not simply lower case, such as `iPhone`.

    Example:
        >>> vocabulary = tfscst.Vocabulary(["a", "red", "door"])
        >>> vocabulary.encode("A blue door.")
        [4, 3, 6]
        >>> vocabulary.decode([4, 5, 6])
        'a red door'
    """

    special_tokens = WORD_TOKENS
    tokens_are_words = True

    def __init__(self, words: Sequence[str], spellings: Mapping[str, str] | None = None) -> None:
        self.words = tuple(words)
        self._spellings = dict(spellings or {})
        self.ids = {word: index for index, word in enumerate(words, start=FIRST_WORD)}
        self._tokens = (*_SPECIAL_NAMES, *words)
        self._ids_by_chunk: dict[str, list[int]] = {}

    @classmethod
    def from_counts(cls, counts: Counter[str], min_count: int = 5) -> "Vocabulary":
        """Returns a vocabulary of the words seen at least `min_count` times.

        The threshold is lowered if those words cover under 80% of the text, as in small datasets.
        """
        # Captions from other tools may hold `<unk>`, which a decoder must not learn to write.
        counts = Counter({word: counts[word] for word in counts.keys() - set(_SPECIAL_NAMES)})
        if not counts:
            raise InputError("The training captions hold no words. Check the annotation file.")
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        covered = list(accumulate(counts[word] for word in ranked))
        rarest_needed = ranked[bisect_left(covered, _LEAST_COVERAGE * counts.total())]
        if counts[rarest_needed] < min_count:
            log.warning(
                f"Words seen {min_count} times cover under {_LEAST_COVERAGE:.0%} of the captions, "
                f"so the threshold is lowered to {counts[rarest_needed]}."
            )
            min_count = counts[rarest_needed]
        return cls([word for word in ranked if counts[word] >= min_count])

    def __len__(self) -> int:
        return len(self._tokens)

    @property
    def token_bytes(self) -> list[bytes]:
        words = (f" {word}".encode(errors="replace") for word in self.words)
        return [b""] * FIRST_WORD + [*words]

    def encode(self, caption: str) -> list[int]:
        """Returns the ids of a caption's words, with the unknown token for those it lacks."""
        return encode_words(caption, lambda word: self.ids.get(word, UNKNOWN), self._ids_by_chunk)

    def decode(self, ids: Iterable[int]) -> str:
        """Returns the caption up to its first EOS or padding."""
        return join_characters(" ".join(self.scorer_words(ids)))

    def scorer_words(self, ids: Iterable[int]) -> list[str]:
        """Returns the caption's words, which are its tokens."""
        before_end = takewhile(lambda token: token not in (EOS, PAD), ids)
        return [self._tokens[token] for token in before_end]

    def graph_text(self, style: CaptionStyle = NO_STYLE) -> GraphText:
        """Returns a decoder of ids that runs inside a TensorFlow graph."""
        from tfscst.text.graph_text import WordGraphText  # the rest needs no TensorFlow

        return WordGraphText([""] * FIRST_WORD + [*self.words], self._spellings, style)


def encode_words(
    caption: str, id_of: Callable[[str], int], ids_by_chunk: dict[str, list[int]]
) -> list[int]:
    """Returns the ids of a caption's words, and remembers those of each piece between spaces.

    A corpus has few distinct pieces, so this is quicker than tokenizing each caption.
    """
    ids = []
    for chunk in caption.split():
        if chunk not in ids_by_chunk:
            ids_by_chunk[chunk] = list(map(id_of, tokenize(chunk)))
        ids += ids_by_chunk[chunk]
    return ids


class WordCounts:
    """Counts the words of a corpus of captions, and the ways in which they are capitalized.

    It counts chunks, the pieces between spaces, so that each distinct chunk is tokenized once.
    """

    def __init__(self, captions: Iterable[Sequence[str]]) -> None:
        """Counts `captions`, which holds a sequence of captions for each image."""
        texts = list(chain.from_iterable(captions))
        self._chunks = Counter(chain.from_iterable(map(str.split, texts)))
        self._first_chunks = Counter(
            chunk for text in texts for chunk in text.split(maxsplit=1)[:1]
        )

    @property
    def words(self) -> Counter[str]:
        """The number of times that each token occurs."""
        return _count_parts(self._chunks, tokenize)

    def usual_spellings(self, words: Sequence[str]) -> dict[str, str]:
        """Returns the commonest spelling of each of `words`, unless that is plain lower case.

        A capital at the start of a caption says nothing about a word. So the first word of a
        caption counts only if it occurs nowhere else, and has a capital after its first letter.
        """
        first = _count_parts(self._first_chunks, lambda chunk: split_words(chunk)[:1])
        later = _count_parts(self._chunks, split_words) - first
        spellings = _commonest_spellings(later)
        for word, spelling in _commonest_spellings(first).items():
            if spelling[1:] != word[1:]:
                spellings.setdefault(word, spelling)
        return {word: spellings[word] for word in words if spellings.get(word, word) != word}


def _count_parts(chunks: Counter[str], split: Callable[[str], list[str]]) -> Counter[str]:
    """Splits each chunk with `split`, and returns how often each part occurs."""
    parts = Counter[str]()
    for chunk, count in chunks.items():
        for part in split(chunk):
            parts[part] += count
    return parts


def _commonest_spellings(chunks: Counter[str]) -> dict[str, str]:
    """Returns the commonest spelling of each token in the chunks."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for chunk, count in chunks.items():
        for word in tokenize(chunk):
            start = chunk.lower().find(word)
            written = chunk[start : start + len(word)]
            counts[word][written if written.lower() == word else word] += count
    # A tie goes to the spelling with the later capitals, or none.
    return {
        word: max(seen, key=lambda spelling: (seen[spelling], spelling))
        for word, seen in counts.items()
    }

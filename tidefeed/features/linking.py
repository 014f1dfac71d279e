"""Entity linking: which word of a title stands for which entity."""

import re
import unicodedata
from collections.abc import Sequence

from tidefeed.features.knowledge import Names, key_of, keys_of

# Thai, Lao, Burmese, Khmer, Japanese and Chinese have no spaces, so each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
# `\w` leaves out combining marks, which are the vowels of Hindi and its kin.
_MARKS = "".join(mark for mark in map(chr, range(0x300, 0x2000)) if unicodedata.category(mark)[0] == "M")
_WORD = re.compile(rf"(?=\w)[{_UNSPACED}][{_MARKS}]*|(?:[^\W_{_UNSPACED}]+[{_MARKS}]*)+")


def words_of(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def link(
    words: list[str], entities: Sequence[tuple[str, str]], names: Names | None
) -> tuple[list[int], list[int]]:
    """The key of each word's entity or 0, and the keys of the item's entities that no word stands for.

    `entities` are the item's own, as id and mention. If it has any, names only say where those are.
    """
    linked, own = [0] * len(words), [(key_of(entity), words_of(mention)) for entity, mention in entities]
    for entity, mention in sorted(own, key=lambda each: -len(each[1])):
        for start, word in enumerate(words if mention else ()):
            if word == mention[0] and words[start : start + len(mention)] == mention:
                _claim(linked, start, len(mention), entity)
    missing = dict.fromkeys(entity for entity, _ in own if entity not in linked)
    if names and (missing or not own):
        for start, size, entity in _named(words, names):
            if entity in missing or not own:
                _claim(linked, start, size, entity)
    return linked, [entity for entity in missing if entity not in linked]


def _claim(linked: list[int], start: int, size: int, entity: int) -> None:
    if not any(linked[start : start + size]):
        linked[start : start + size] = [entity] * size


def _named(words: list[str], names: Names) -> list[tuple[int, int, int]]:
    """The start, size and entity of each run of words that is a name, longest first."""
    sizes = range(min(names.longest, len(words)), 0, -1)
    runs = [(start, size) for size in sizes for start in range(len(words) - size + 1)]
    found = names.take(keys_of(" ".join(words[start : start + size]) for start, size in runs)).tolist()
    return [(*run, entity) for run, entity in zip(runs, found, strict=True) if entity]

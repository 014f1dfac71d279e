"""Open vocabularies without a schema: every name and value is hashed to a 16-bit token."""

import math
import re
import zlib
from array import array
from collections.abc import Iterable

from tidefeed.core.events import Entity, Features, Item

VOCABULARY = 1 << 15
_HALF = VOCABULARY // 2  # item ids get the upper half, so that a large catalogue cannot blur the categories
PROPERTIES = 6  # id, category, topic, provider, first entity, second entity
_TITLE_WORDS = 32
# Chinese and Japanese have no spaces, so each character counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")


def token(text: str) -> int:
    """Never 0, which means absent."""
    return 1 + zlib.crc32(text.encode()) % (_HALF - 1)


def id_token(item_id: str) -> int:
    return _HALF + token(item_id)


def pack_tokens(tokens: Iterable[int]) -> bytes:
    return array("H", tokens).tobytes()


def feature_tokens(group: str, features: Features) -> bytes:
    texts = []
    for name, value in features.items():
        if isinstance(value, list):
            texts += [f"{group}.{name}={each}" for each in value]
        elif isinstance(value, str | bool):
            texts.append(f"{group}.{name}={value}")
        elif value is not None:
            # A number falls in an octave and in an eighth of one, so no scale has to be declared.
            mantissa, octave = math.frexp(value)
            texts += [f"{group}.{name}~{octave}{value > 0}", f"{group}.{name}~{octave}/{int(mantissa * 16)}"]
    return pack_tokens(sorted(map(token, texts)))


def item_tokens(item: Item) -> bytes:
    """The `PROPERTIES` in their fixed order, then a bag of everything else."""
    entities = [token(f"entity={e.id if isinstance(e, Entity) else e}") for e in item.entities]
    named = {"category": item.category, "topic": item.topic, "provider": item.provider}
    properties = [token(f"{name}={value}") if value != "" else 0 for name, value in named.items()]
    words = [token(f"word={word}") for word in _WORD.findall(item.title[:1000].casefold())[:_TITLE_WORDS]]
    tokens = [id_token(item.item_id), *properties, *entities, *[0] * (2 - len(entities)), *words]
    return pack_tokens(tokens) + feature_tokens("item", item.features)

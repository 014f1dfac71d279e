import pytest

from tidefeed.core.codec import Decoder, encode
from tidefeed.core.errors import DamagedError
from tidefeed.export.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from tidefeed.serving.store import ModelStore


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_the_newest_files_are_kept_in_any_file_system(tmp_path, scheme):
    store = ModelStore(f"{scheme}{tmp_path}")
    digests = [store.write(f"bundles/{n:02d}", b"%d" % n) for n in range(12)]
    store.prune("bundles", 2)
    assert store.newest_first("bundles") == ["bundles/11", "bundles/10"]
    assert store.read("bundles/11", digests[11]) == b"11"
    with pytest.raises(DamagedError, match="checksum"):
        store.read("bundles/11", digests[10])
    with pytest.raises(DamagedError, match="cannot read"):
        store.read("bundles/00")


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path):
    store = ModelStore(str(tmp_path))
    assert load_checkpoint(store) == Checkpoint()
    for offset in (1, 2):
        save_checkpoint(store, Checkpoint({0: offset}))
    newer, older = (tmp_path / path for path in store.newest_first("checkpoints"))
    newer.write_bytes(newer.read_bytes()[:-1])
    assert load_checkpoint(store).offsets == {0: 1}
    older.write_bytes(b"")
    with pytest.raises(DamagedError, match="no checkpoint in the model store is whole"):
        load_checkpoint(store)


def test_data_in_a_later_format_is_refused_by_name():
    with pytest.raises(DamagedError, match="has format 2, and this tidefeed reads format 1"):
        Decoder(int)(b"\x02" + encode(5)[1:])

"""Bundles and checkpoints, in a folder or any other file system that fsspec reaches."""

import hashlib
import uuid

import fsspec

from tidefeed.core.errors import DamagedError

_DIGEST_BYTES = 32


class ModelStore:
    """A file is its content followed by the content's SHA-256, and appears whole or not at all."""

    def __init__(self, url: str) -> None:
        self._files, self._root = fsspec.core.url_to_fs(url)

    def write(self, path: str, content: bytes) -> str:
        """Returns the digest."""
        digest, target = hashlib.sha256(content).digest(), f"{self._root}/{path}"
        self._files.makedirs(target.rpartition("/")[0], exist_ok=True)
        partial = f"{target}.{uuid.uuid4().hex}.partial"
        with self._files.open(partial, "wb") as file:
            file.write(content)
            file.write(digest)
        self._files.mv(partial, target)
        return digest.hex()

    def read(self, path: str, sha256: str | None = None) -> memoryview:
        try:
            raw = memoryview(self._files.cat_file(f"{self._root}/{path}"))
        except OSError as error:
            raise DamagedError(f"cannot read {path} from the model store: {error}") from None
        content, digest = raw[:-_DIGEST_BYTES], raw[-_DIGEST_BYTES:].hex()
        if hashlib.sha256(content).hexdigest() != digest or sha256 not in (None, digest):
            raise DamagedError(f"{path} in the model store does not match its checksum")
        return content

    def newest_first(self, folder: str) -> list[str]:
        """Files are named by zero-padded numbers, so that names sort by age."""
        return [path for path in self._list(folder) if not path.endswith(".partial")]

    def last_number(self, folder: str) -> int:
        return next((int(path.rpartition("/")[2]) for path in self.newest_first(folder)), 0)

    def prune(self, folder: str, keep: int) -> None:
        self.keep_only(folder, set(self.newest_first(folder)[:keep]))

    def keep_only(self, folder: str, paths: set[str]) -> None:
        """Also clears what a killed writer left. Only the one writer of a folder may call it."""
        for path in set(self._list(folder)) - paths:
            self._files.rm_file(f"{self._root}/{path}")

    def _list(self, folder: str) -> list[str]:
        self._files.invalidate_cache()
        found = self._files.find(f"{self._root}/{folder}", maxdepth=1)
        return sorted((f"{folder}/{path.rpartition('/')[2]}" for path in found), reverse=True)

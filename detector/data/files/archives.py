"""Unpacks zip and tar files. Only regular files are written, only below the target, and only up to the limits."""

import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from detector import storage
from detector.data import limits
from detector.data.dataset import Kind, Problem, Progress
from detector.data.files.caching import lock_cache_entry
from detector.data.files.tree import is_system_file
from detector.data.images import IMAGE_SUFFIXES
from detector.errors import InputError

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_COMPLETION_MARKER = ".unpacked-v1.json"
_CACHE_BYTES = 50 * 2**30
_UNIX_SYSTEM = 3
_UTF8_FLAG = 0x800
_CORRUPTION_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, ValueError)


class DamagedArchive(InputError):
    """The archive is corrupt. Unlike with a full disk or an exceeded limit, downloading it again may help."""


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None  # None for a link or a device
    hard_link_target: str = ""  # tar stores a second copy of a file as a hard link to the first


def is_archive(file: Path) -> bool:
    if file.name.lower().endswith(SUFFIXES):
        return True
    with file.open("rb") as stream:
        header = stream.read(262)
    return header.startswith((b"PK\x03\x04", b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or header.endswith(b"ustar")


def is_unpacked(target: Path) -> bool:
    """Return whether `unpack` has completed in `target`. Raises InputError if `target` holds anything else."""
    if (target / _COMPLETION_MARKER).is_file():
        return True
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target}: already exists. Choose a new or empty directory.")
    return False


def unpack_archives(archives: list[Path], target: Path, progress: Progress, *, together: bool = False) -> list[Problem]:
    """Unpack `archives` into `target`, which is created atomically. Return a problem for each skipped member.

    together: if False, each of several archives gets a subdirectory, because their member names may collide.
    """
    if is_unpacked(target):
        return msgspec.json.decode((target / _COMPLETION_MARKER).read_bytes(), type=list[Problem])
    target.parent.mkdir(parents=True, exist_ok=True)
    with storage.replace_atomically(target.absolute()) as staging_directory:
        staging_directory.mkdir()
        compressed_bytes = sum(archive.stat().st_size for archive in archives)
        unpacker = _Unpacker(max(limits.EXPANSION_ALLOWANCE, limits.MAX_EXPANSION * compressed_bytes), progress)
        unpacker.unpack_all(archives, staging_directory, together=together)
        (staging_directory / _COMPLETION_MARKER).write_bytes(msgspec.json.encode(unpacker.problems))
    return unpacker.problems


def unpack_cached(archives: list[Path], progress: Progress) -> tuple[Path, list[Problem]]:
    """Unpack `archives` into the cache, unless they are there unchanged. Return the directory and the problems."""
    cache_key = [
        (str(file), file.stat().st_size, file.stat().st_mtime_ns, file.stat().st_ctime_ns) for file in archives
    ]
    with lock_cache_entry("archives", cache_key, _CACHE_BYTES) as target:
        return target, unpack_archives(archives, target, progress)


@dataclass
class _Unpacker:
    """Counts files and bytes across all the archives of one dataset, nested ones included."""

    max_expanded_bytes: int
    progress: Progress
    file_count: int = 0
    byte_count: int = 0
    problems: list[Problem] = field(default_factory=list)

    def unpack_all(self, archives: list[Path], target: Path, depth: int = 1, together: bool = False) -> None:
        written_files = []
        for archive in archives:
            subdirectory = "" if together or len(archives) == 1 else archive.stem.removesuffix(".tar").strip(".")
            written_files += self._unpack_archive(archive, target if depth == 1 else archive.parent, subdirectory)
            if depth > 1:
                archive.unlink()
        nested_archives = [file for file in written_files if file.name.lower().endswith(SUFFIXES)]
        suffixes = {file.suffix.lower() for file in written_files}
        if nested_archives and not (suffixes & IMAGE_SUFFIXES and suffixes & {".xml", ".json", ".txt"}):
            if depth == limits.MAX_NESTING:
                raise InputError(f"{archives[0].name}: archives are nested more than {limits.MAX_NESTING} deep.")
            self.unpack_all(list(dict.fromkeys(nested_archives)), target, depth + 1)

    def _unpack_archive(self, archive: Path, target: Path, subdirectory: str) -> list[Path]:
        capacity = shutil.disk_usage(target).free + self.byte_count
        written_files = []
        try:
            with archive.open("rb") as stream:
                archive_bytes = archive.stat().st_size
                for member in self._iterate_members(stream, archive, capacity):
                    self._check_limits(archive, 1, member.size, capacity)
                    destination = target if member.name.startswith(f"{subdirectory}/") else target / subdirectory
                    if file := self._write_member(member, archive, destination):
                        written_files.append(file)
                    self.progress(f"Unpacking {archive.name}", min(stream.tell(), archive_bytes), archive_bytes)
        except _CORRUPTION_ERRORS as error:
            reason = str(error).splitlines()[0].rstrip(":") if str(error) else "it ends too early"
            raise DamagedArchive(f"{archive.name}: not a zip or tar file, or a damaged one ({reason}).") from None
        except NotImplementedError:
            raise InputError(f"{archive.name}: uses a compression that cannot be read. Unpack it first.") from None
        except OSError as error:
            raise InputError(f"{archive.name}: cannot be unpacked ({error.strerror or error}).") from None
        return written_files

    def _iterate_members(self, stream: IO[bytes], archive: Path, capacity: int) -> Iterator[_Member]:
        is_zip = stream.read(2) == b"PK"
        stream.seek(0)
        if not is_zip:
            with tarfile.open(fileobj=stream, mode="r:*") as tar:
                for item in tar:
                    reader = partial(tar.extractfile, item) if item.isfile() else None
                    name = item.name + "/" if item.isdir() else item.name
                    yield _Member(name, item.size, reader, item.linkname if item.islnk() else "")
                # tarfile treats truncation or a bad header as the end. Only zeros follow a real end.
                remainder: IO[bytes] = tar.fileobj  # type: ignore[assignment]
                if remainder.tell() < tar.offset + tarfile.BLOCKSIZE or any(remainder.read(2**20)):
                    raise tarfile.ReadError("it is truncated or corrupt")
            return
        with zipfile.ZipFile(stream) as zip_file:
            members = zip_file.infolist()
            # A zip has a central directory, so one that is too large is rejected before anything is written.
            self._check_limits(archive, len(members), sum(info.file_size for info in members), capacity)
            for info in members:
                if info.flag_bits & 1:
                    raise InputError(f"{archive.name}: is protected by a password. Unpack it first.")
                is_link = stat.S_ISLNK(info.external_attr >> 16)
                yield _Member(_decode_zip_name(info), info.file_size, None if is_link else partial(zip_file.open, info))

    def _check_limits(self, archive: Path, file_count: int, byte_count: int, capacity: int) -> None:
        if self.file_count + file_count > limits.MAX_FILES:
            raise InputError(f"{archive.name}: holds more than the limit of {limits.MAX_FILES:,} files.")
        if self.byte_count + byte_count > limits.MAX_BYTES:
            raise InputError(f"{archive.name}: unpacks to more than the limit of {limits.MAX_BYTES // 2**30} GB.")
        if self.byte_count + byte_count > self.max_expanded_bytes:
            limit = f"the limit of {limits.MAX_EXPANSION} times its own size"
            raise InputError(f"{archive.name}: unpacks to more than {limit}. If you trust it, unpack it first.")
        if self.byte_count + byte_count > capacity:
            raise InputError(f"{archive.name}: unpacks to more than the {capacity / 2**30:.1f} GB free on the disk.")

    def _write_member(self, member: _Member, archive: Path, target: Path) -> Path | None:
        self.file_count += 1
        self.byte_count += member.size
        parts = _split_member_name(member.name, archive)
        if not parts or member.name.endswith(("/", "\\")) or any(map(is_system_file, parts)):
            return None
        file = target.joinpath(*parts)
        display_name = os.fsencode("/".join(parts)).decode(errors="replace")
        link_target = target.joinpath(*_split_member_name(member.hard_link_target, archive))
        content = member.open() if member.open else None
        if content is None and not link_target.is_file():
            self.problems.append(Problem(display_name, "Skipped: links in archives are not followed.", Kind.UNUSED))
            return None
        if file in (archive, link_target):
            return None
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.exists():
            message = f"Is in {archive.name} more than once. The last was used."
            self.problems.append(Problem(display_name, message, Kind.DUPLICATE))
            file.unlink()
        if content is None:
            file.hardlink_to(link_target)
        else:
            with content, file.open("wb") as output:
                shutil.copyfileobj(content, output, 2**20)
        return file


def _split_member_name(name: str, archive: Path) -> list[str]:
    """Split a member's name into relative path parts. Windows writes drive letters, and `tar -P` a leading slash."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    if ".." in parts:
        raise InputError(f"{archive.name}: the member {name[:200]!r} points outside the archive.")
    return parts[1:] if parts and parts[0].endswith(":") else parts


def _decode_zip_name(info: zipfile.ZipInfo) -> str:
    """Return a member's name. macOS and Linux write UTF-8 names without setting the UTF-8 flag."""
    if info.create_system == _UNIX_SYSTEM and not info.flag_bits & _UTF8_FLAG and info.filename == info.orig_filename:
        return os.fsdecode(info.filename.encode("cp437"))
    return info.filename

"""Offers tools that read and change files under one folder, and nowhere else."""

import base64
import codecs
import errno
import heapq
import os
import secrets
import shutil
import stat
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, Field

from tidegate.errors import BadInput, Fail
from tidegate_policies.impact import Impact
from tidegate_workers.toolkits.sizes import DEFAULT_BYTES, check_size

if TYPE_CHECKING:
    from tidegate.app import App

Place = Annotated[str, Field(description='Relative to the root folder, such as "notes/a.txt".', max_length=1024)]
Encoding = Literal["utf-8", "base64"]
Mode = Literal["create", "append", "overwrite"]
Kind = Literal["file", "folder", "link", "other"]

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
# Without these, opening a named pipe would wait for its other end, and a terminal could become the worker's own.
_FILE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_LONGEST_CHARACTER = 4


class Content(BaseModel):
    content: str
    size_bytes: int = Field(description="Of the whole file.")
    next_offset: int | None = Field(description="Where the rest begins, or null if this is the end of the file.")


class Entry(BaseModel):
    name: str
    path: str
    kind: Kind
    size_bytes: int | None


class Listing(BaseModel):
    entries: list[Entry]
    next_after: str | None = Field(description="Pass it as `after` for the rest. Null if there is no more.")


class Changed(BaseModel):
    path: str


def add_to(
    app: "App",
    root: str | os.PathLike[str],
    *,
    read_only: bool = False,
    hard_links: bool = False,
    max_bytes: int = DEFAULT_BYTES,
    max_entries: int = 1000,
    prefix: str = "",
    queue: str = "default",
    timeout: str = "1m",
) -> None:
    """Registers read_file and list_files and, unless `read_only`, write_file, make_folder, move_file, delete_file."""
    if max_entries < 1:
        raise BadInput("max_entries must be at least 1.")
    files = _Files(Path(root).absolute(), hard_links, check_size(max_bytes), max_entries)

    def named(name: str) -> dict[str, Any]:
        return {"name": prefix + name, "queue": queue, "timeout": timeout}

    app.tool(impact="observe", **named("read_file"))(files.read_file)
    app.tool(impact="observe", **named("list_files"))(files.list_files)
    if not read_only:
        app.tool(impact=_impact_of_writing, **named("write_file"))(files.write_file)
        app.tool(impact="operate", idempotent=True, **named("make_folder"))(files.make_folder)
        # Never less than overwriting, which a move and then a creation amount to.
        app.tool(impact="override", **named("move_file"))(files.move_file)
        app.tool(impact="override", **named("delete_file"))(files.delete_file)


def _impact_of_writing(mode: Mode) -> Impact:
    return "override" if mode == "overwrite" else "operate"


class _Visit(ExitStack):
    """One call's open folders. Each is opened from the one before, so no name is checked and then looked up again."""

    def __init__(self, root: Path, subject: str) -> None:
        super().__init__()
        self._root = root
        self._subject = subject
        self.changed = False

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> Literal[False]:
        super().__exit__(kind, error, trace)
        if isinstance(error, OSError):
            message = f"{self._subject}: {error.strerror or error}."
            raise (OSError(message) if self.changed else Fail(message)) from None
        return False

    def open(self, folder: int, name: str, flags: int, permissions: int = 0o666) -> int:
        try:
            descriptor = os.open(name, flags | _FILE, permissions, dir_fd=folder)
        except OSError as error:
            if error.errno != errno.EEXIST and _kind_of(folder, name) == "link":
                raise OSError(f'"{name}" is a symbolic link, and none is followed') from None
            raise
        self.callback(os.close, descriptor)
        return descriptor

    def folder(self, parts: list[str], *, make: bool = False) -> int:
        here = os.open(self._root, _FOLDER)
        self.callback(os.close, here)
        for part in parts:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=here)
                    self.changed = True
                    os.fsync(here)
            here = self.open(here, part, _FOLDER)
        return here

    def parent(self, path: str, *, make: bool = False) -> tuple[int, str]:
        if not (parts := _parts_of(path)):
            raise Fail('"." is the root folder itself. Name something in it.')
        return self.folder(parts[:-1], make=make), parts[-1]


@dataclass(frozen=True)
class _Files:
    root: Path
    hard_links: bool
    max_bytes: int
    max_entries: int

    def read_file(
        self, path: Place, offset: Annotated[int, Field(ge=0, lt=2**62)] = 0, encoding: Encoding = "utf-8"
    ) -> Content:
        """Reads a file. A long one comes in parts: pass `next_offset` as `offset` for the next."""
        with _Visit(self.root, f'"{path}"') as visit:
            file = visit.open(*visit.parent(path), os.O_RDONLY)
            size = self._plain(file).st_size
            data = os.pread(file, max(self.max_bytes, _LONGEST_CHARACTER), offset)
        end = offset + len(data)
        more = bool(data) and end < size
        if encoding == "base64":
            content = base64.b64encode(data).decode()
        else:
            try:
                content, used = codecs.utf_8_decode(data, "strict", not more)
            except UnicodeDecodeError:
                raise Fail(f'"{path}" is not UTF-8 text. Read it with the encoding "base64".') from None
            end = offset + used
        return Content(content=content, size_bytes=size, next_offset=end if more else None)

    def list_files(self, path: Place = ".", after: str = "") -> Listing:
        """Lists one folder, in the order of names. "." is the root folder."""
        entries = []
        with _Visit(self.root, f'"{path}"') as visit, os.scandir(visit.folder(_parts_of(path))) as found:
            later = (entry for entry in found if _spelt(entry.name) > after)
            page = heapq.nsmallest(self.max_entries + 1, later, key=lambda entry: _spelt(entry.name))
            for entry in page[: self.max_entries]:
                with suppress(FileNotFoundError):
                    entries.append(_entry(path, _spelt(entry.name), entry.stat(follow_symlinks=False)))
        return Listing(entries=entries, next_after=_spelt(page[-2].name) if len(page) > self.max_entries else None)

    def write_file(self, path: Place, content: str, mode: Mode = "create", encoding: Encoding = "utf-8") -> Changed:
        """Writes a file, and makes the folders above it. The mode "create" fails if the file exists."""
        try:
            data = base64.b64decode(content, validate=True) if encoding == "base64" else content.encode()
        except ValueError:
            raise Fail(f"the content is not valid {encoding}.") from None
        if len(data) > self.max_bytes:
            raise Fail(f"the content has {len(data):,} bytes, and one call may write {self.max_bytes:,}.")
        with _Visit(self.root, f'"{path}"') as visit:
            folder, name = visit.parent(path, make=True)
            if mode == "overwrite":
                _replace(visit, folder, name, data)
            else:
                file = visit.open(folder, name, _NEW if mode == "create" else os.O_WRONLY | os.O_CREAT | os.O_APPEND)
                self._plain(file)
                visit.changed = True
                _write(file, data)
            os.fsync(folder)
        return Changed(path=path)

    def make_folder(self, path: Place) -> Changed:
        """Makes a folder and those above it, unless they exist."""
        with _Visit(self.root, f'"{path}"') as visit:
            visit.folder(_parts_of(path), make=True)
        return Changed(path=path)

    def move_file(self, path: Place, to: Place, overwrite: bool = False) -> Changed:
        """Moves a file or a folder. `to` is its whole new path, in a folder that exists."""
        with _Visit(self.root, f'"{path}" to "{to}"') as visit:
            (source, old), (target, new) = visit.parent(path), visit.parent(to)
            if overwrite:
                os.rename(old, new, src_dir_fd=source, dst_dir_fd=target)
            elif _kind_of(source, old) == "folder":
                # Takes the name or fails. A rename replaces a folder only if that is empty.
                os.mkdir(new, dir_fd=target)
                visit.changed = True
                try:
                    os.rename(old, new, src_dir_fd=source, dst_dir_fd=target)
                except OSError:
                    os.rmdir(new, dir_fd=target)
                    visit.changed = False
                    raise
            else:
                # Unlike a rename, a link never replaces what is there.
                os.link(old, new, src_dir_fd=source, dst_dir_fd=target, follow_symlinks=False)
                visit.changed = True
                os.unlink(old, dir_fd=source)
            visit.changed = True
            os.fsync(target)
            os.fsync(source)
        return Changed(path=to)

    def delete_file(self, path: Place, recursive: bool = False) -> Changed:
        """Deletes a file, a link or an empty folder; with `recursive`, a folder and all that is in it."""
        with _Visit(self.root, f'"{path}"') as visit:
            folder, name = visit.parent(path)
            if _kind_of(folder, name) != "folder":
                os.unlink(name, dir_fd=folder)
            elif recursive:
                visit.changed = True
                shutil.rmtree(name, dir_fd=folder)
            else:
                os.rmdir(name, dir_fd=folder)
            visit.changed = True
            os.fsync(folder)
        return Changed(path=path)

    def _plain(self, file: int) -> os.stat_result:
        status = os.fstat(file)
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a plain file")
        if status.st_nlink > 1 and not self.hard_links:
            raise OSError("it has another hard link, which may be outside the root folder")
        return status


def _parts_of(path: str) -> list[str]:
    # One spelling for each place, so that a rule about a path cannot be passed by another.
    parts = [] if path == "." else path.split("/")
    if "\0" in path or {"", ".", ".."}.intersection(parts):
        raise Fail(f'write the path from the root folder, like "notes/a.txt", with no ".", ".." or extra "/": {path!r}')
    return parts


def _kind_of(folder: int, name: str) -> Kind | None:
    try:
        return _KINDS.get(stat.S_IFMT(os.lstat(name, dir_fd=folder).st_mode), "other")
    except OSError:
        return None


def _entry(folder: str, name: str, status: os.stat_result) -> Entry:
    kind = _KINDS.get(stat.S_IFMT(status.st_mode), "other")
    path = name if folder == "." else f"{folder}/{name}"
    return Entry(name=name, path=path, kind=kind, size_bytes=status.st_size if kind == "file" else None)


def _replace(visit: _Visit, folder: int, name: str, data: bytes) -> None:
    """A rename leaves the old content or the new, and never writes through a link."""
    permissions = None
    with suppress(FileNotFoundError):
        status = os.lstat(name, dir_fd=folder)
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a plain file")
        permissions = status.st_mode & 0o777
    draft = f".tidegate-{secrets.token_hex(8)}"
    file = visit.open(folder, draft, _NEW, 0o666 if permissions is None else permissions)
    try:
        if permissions is not None:
            os.fchmod(file, permissions)
        _write(file, data)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        os.unlink(draft, dir_fd=folder)
        raise
    visit.changed = True


def _write(file: int, data: bytes) -> None:
    while data:
        data = data[os.write(file, data) :]
    # A receipt outlives a power cut, so what it reports must too.
    os.fsync(file)


def _spelt(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")

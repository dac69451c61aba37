"""Finds an app's code, and says where it is so that another process can import the same app."""

import importlib
import importlib.util
import logging
import os
import sys
import traceback
from contextlib import redirect_stdout, suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import msgspec

from tidegate.errors import BadInput, TidegateError
from tidegate.files import publish
from tidegate.settings import Settings
from tidegate_policies.problems import suggest

if TYPE_CHECKING:
    from tidegate.app import App

_importing = False

log = logging.getLogger(__name__)


class Unguarded(TidegateError):
    """Not a `BadInput`, which `App.start` passes over: each worker would then start the script's run anew."""


class Origin(msgspec.Struct, frozen=True):
    modules: list[tuple[str, str]]  # name and file; the first holds the app, the others add tools to it
    attribute: str
    directory: str
    path: list[str]


def calling_module() -> dict[str, Any]:
    """Returns the globals of the module whose top level has led to this call, perhaps through a factory."""
    frame = sys._getframe(1)
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    return frame.f_globals


def origin_of(app: "App", modules: list[dict[str, Any]]) -> Origin:
    if _importing:
        raise Unguarded(
            "app.start() or app.local() was called while the app's file was being imported, as each worker does. "
            'Put it under `if __name__ == "__main__":`.'
        )
    for module in (*modules, vars(sys.modules["__main__"])):
        attribute = next((name for name, value in module.items() if value is app), None)
        if attribute and Path(module.get("__file__", "")).is_file():
            return _origin(module, attribute, modules)
    raise BadInput(
        f'workers cannot import the app "{app.name}": it must be a global of a Python file, '
        "and not made inside a function, a notebook or a prompt."
    )


def _origin(holder: dict[str, Any], attribute: str, modules: list[dict[str, Any]]) -> Origin:
    places = {_place(module): None for module in (holder, *modules) if Path(module.get("__file__", "")).is_file()}
    return Origin(list(places), attribute, str(Path.cwd()), [str(Path(entry).absolute()) for entry in sys.path])


def _place(module: dict[str, Any]) -> tuple[str, str]:
    file = Path(module["__file__"]).absolute()
    spec = module.get("__spec__")
    return spec.name if spec else file.stem, str(file)


def note_path(settings: Settings, app: str) -> Path:
    return settings.home / "apps" / f"{quote(app, safe='')}.json"


def remember(settings: Settings, app: str, origin: Origin) -> None:
    """Notes where an app's code is, for `tidegate wait`. In the home, since nothing in Redis may choose code to run."""
    path, content = note_path(settings, app), msgspec.json.encode(origin)
    if settings.redis_url is not None or (path.exists() and path.read_bytes() == content):
        return
    if earlier := recall(settings, app):
        was, now = (Path(each.modules[0][1]) for each in (earlier, origin))
        if was.is_file() and was.resolve() != now.resolve():
            log.warning(
                '%s also has an app named "%s". One name is one app in a home, so the two share their runs and '
                "workers. To keep them apart, rename one or set TIDEGATE_HOME.",
                was,
                app,
            )
    publish(path, content)


def recall(settings: Settings, app: str) -> Origin | None:
    path = note_path(settings, app)
    origin = msgspec.json.decode(path.read_bytes(), type=Origin) if path.exists() else None
    return origin if origin and Path(origin.directory).is_dir() else None


def import_origin(origin: Origin) -> "App":
    sys.path[:] = [*origin.path, *(entry for entry in sys.path if entry not in origin.path)]
    modules = [_import(name, Path(file)) for name, file in origin.modules]
    return _app_in(modules[0], origin.attribute, origin.modules[0][1])[0]


def load_app(spec: str) -> tuple["App", Origin]:
    """Imports `module:attribute`, `module`, `file.py` or `file.py:attribute`."""
    target, _, attribute = (spec, "", "") if spec.endswith(".py") else spec.partition(":")
    if target.endswith(".py"):
        file = Path(target).expanduser().absolute()
        if not file.is_file():
            raise BadInput(f"{target}: there is no such file.{suggest(file.name, _python_files(file.parent))}")
        sys.path.insert(0, str(file.parent))
        module = _import(file.stem, file)
    else:
        sys.path.insert(0, str(Path.cwd()))
        module = _import(target, None)
    app, attribute = _app_in(module, attribute, spec)
    return app, _origin(vars(module), attribute, [])


def _python_files(folder: Path) -> list[str]:
    return [path.name for path in folder.glob("*.py")]


def _app_in(module: ModuleType, attribute: str, spec: str) -> tuple["App", str]:
    from tidegate.app import App

    apps = {name: value for name, value in vars(module).items() if isinstance(value, App)}
    if not attribute and apps and ("app" in apps or len(set(apps.values())) == 1):
        attribute = "app" if "app" in apps else next(iter(apps))
    if attribute in apps:
        return apps[attribute], attribute
    if attribute or not apps:
        raise BadInput(
            f"{spec} has no tidegate App{f' named {attribute}' if attribute else ''}.{suggest(attribute, apps)}"
        )
    raise BadInput(f"{spec} has several apps. Name one, as in {spec}:{next(iter(apps))}.")


def _import(name: str, file: Path | None) -> ModuleType:
    global _importing
    _importing = True
    try:
        # Standard output belongs to --json.
        with redirect_stdout(sys.stderr):
            return importlib.import_module(name) if file is None else _import_file(name, file)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
        place = f"{os.path.relpath(frames[-1].filename)}:{frames[-1].lineno}" if frames else str(file or name)
        kind = "" if isinstance(error, TidegateError) else f"the app cannot be imported: {type(error).__name__}: "
        raise BadInput(f"{place}: {kind}{error}") from None
    finally:
        _importing = False


def _is_users(filename: str) -> bool:
    engine = Path(__file__).parents[1]
    return Path(filename).is_file() and not any(
        Path(filename).is_relative_to(folder) for folder in (engine, sys.prefix, sys.base_prefix)
    )


def _import_file(name: str, file: Path) -> ModuleType:
    found = None
    with suppress(ImportError, ValueError):
        found = importlib.util.find_spec(name)
    if found and found.origin and Path(found.origin).resolve() == file.resolve():
        return importlib.import_module(name)
    # The name is another module's, such as a script called email.py, or nobody's.
    spec = importlib.util.spec_from_file_location(f"_tidegate_app_{file.stem}" if found else name, file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

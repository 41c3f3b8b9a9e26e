"""The kinds of file that dtree writes, so that none takes another's name or place."""

import re
import zipfile
from pathlib import PurePath
from typing import IO, NamedTuple


class _Kind(NamedTuple):
    noun: str
    suffixes: tuple[str, ...]  # The first is the usual one.
    start: bytes | re.Pattern[bytes]  # A pattern for the first bytes.


# A model that gives every row one result is a lone literal. A long text passes the bytes read.
_SQL = re.compile(
    rb"""\(*(CASE\s|CAST\(|EXP\(|1\ /\ \(|[-\d.ed+]+(\n\+|\ \*)\ )
    | N?'([^']|''|\\'){490}
    | ( -?\d[\d.]*(e[-+]?\d+)?d? | TRUE | FALSE | N?'([^']|''|\\'|'\ \+\ N')*'
      | (DATE|TIMESTAMP|INTERVAL)\ [-'\d][^\n]* )\n\Z""",
    re.VERBOSE,
)
_KINDS = {
    "model": _Kind("a dtree model", (".dtree", ".zip"), rb"PK\x03\x04"),
    "parquet": _Kind("parquet", (".parquet", ".parq", ".pq"), rb"PAR[1E]"),
    "onnx": _Kind("ONNX", (".onnx", ".pb"), rb"\x08[\x01-\x1f]\x12"),
    "html": _Kind("HTML", (".html", ".htm"), rb"(?i)\s*<(!doctype html|html)"),
    "svg": _Kind("SVG", (".svg", ".xml"), rb"\s*(<\?xml[^>]*>\s*)?<svg"),
    "dot": _Kind("DOT", (".dot", ".gv", ".txt"), rb"digraph\b"),
    "rules": _Kind("rules", (".rules", ".txt", ".md"), rb"\[\d+\] (.*\n   if |.{500})"),
    "sql": _Kind("SQL", (".sql", ".txt"), _SQL),
    "python": _Kind("Python", (".py", ".txt"), rb'"""A dtree model\.'),
    "pmml": _Kind("PMML", (".pmml", ".xml"), rb"\s*(<\?xml[^>]*>\s*)?<PMML"),
    "csv": _Kind("CSV", (".csv", ".tsv", ".txt", ".gz", ".bz2", ".zst"), rb"(?!)"),
}
_SHARED_SUFFIXES = (".txt", ".zip", ".md", ".xml", ".pb")  # These do not say what a file holds.
_NAMES_A_FORMAT = re.compile(
    r"\.(xls[xmb]?|ods|docx?|pptx?|rtf|pdf|e?ps|png|jpe?g|gif|tiff?|webp|bmp|json[l5]?|ndjson|xml"
    r"|pmml|ya?ml|toml|md|tex|py|ipynb|r|rds|rdata|js|java|c|cpp|sas|sas7bdat|xpt|sav|dta|pkl"
    r"|pickle|joblib|np[yz]|h5|hdf5?|feather|arrow|ipc|orc|avro|db|sqlite3?|duckdb|xz|lz4|7z|tar"
    r"|zip|tgz|psv|tab|ubj|cbm|pt|pb|safetensors)"
)


def kind_named(name: str) -> str | None:
    """The kind that a file's ending stands for."""
    suffix = PurePath(name).suffix.lower()
    if suffix in _SHARED_SUFFIXES:
        return "rules" if suffix == ".txt" else None
    return next((kind for kind, own in _KINDS.items() if suffix in own.suffixes), None)


def check_name(name: str, kind: str) -> None:
    """Refuse an ending that belongs to another format. One that names no format will do."""
    suffix, own = PurePath(name).suffix.lower(), _KINDS[kind]
    if suffix not in own.suffixes and (kind_named(name) or _NAMES_A_FORMAT.fullmatch(suffix)):
        raise ValueError(
            f"Cannot write {name}: it would hold {own.noun}, which is not what {suffix} means. "
            f"End its name in {own.suffixes[0]}."
        )


def check_replaceable(name: str, kind: str, existing: IO[bytes]) -> None:
    """A file is of the kind that its content shows or, if that shows none, that its name says."""
    if not (start := existing.read(512)):
        return
    found = next((other for other, own in _KINDS.items() if re.match(own.start, start)), None)
    if found == "model" and zipfile.is_zipfile(existing):
        found = "model" if "model.json" in zipfile.ZipFile(existing).namelist() else "archive"
    if found is None and (kind == "csv" or not name.lower().endswith((*_SHARED_SUFFIXES, ".py"))):
        found = kind if PurePath(name).suffix.lower() in _KINDS[kind].suffixes else None
    if found != kind:
        held = _KINDS[found].noun if found in _KINDS else "something else"
        raise FileExistsError(
            f"Cannot write {_KINDS[kind].noun} to {name}, which holds {held}. Choose another "
            "name, or delete that file first."
        )

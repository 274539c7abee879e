"""What a file's name says about it."""

from ..images.formats import EXTENSIONS, RARE_EXTENSIONS

TENSOR_EXTENSIONS = (".pt", ".pt.gz", ".pth", ".pth.gz")
PARQUET_EXTENSIONS = (".parquet", ".pq")
OTHER_COMPRESSIONS = (".tar.bz2", ".tar.xz", ".tar.zst")  # known, so as to be reported
SHARD_EXTENSIONS = (
    *(".tar", ".tar.gz", ".tgz"),
    *(*TENSOR_EXTENSIONS, *PARQUET_EXTENSIONS, *OTHER_COMPRESSIONS),
)
LIST_EXTENSIONS = (".txt", ".csv", ".tsv", ".lst", ".list", ".json", ".jsonl", ".ndjson", ".npy")
KNOWN_EXTENSIONS = (*EXTENSIONS, *RARE_EXTENSIONS, *SHARD_EXTENSIONS)

CLUTTER = ("__MACOSX", "lost+found", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def names_a_file(path: str) -> bool:
    name = path.partition("?")[0] if "://" in path else path
    return "." in name and name.lower().endswith(KNOWN_EXTENSIONS) and "\0" not in path


def is_hidden(name: str) -> bool:
    """Whether a file or folder is hidden, or is what a desktop or a NAS leaves lying about."""
    return name.startswith(".") or name in CLUTTER

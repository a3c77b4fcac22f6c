"""From a path or a URL, as a user wrote it, to a `Location`."""

import os
import re
from pathlib import Path

from jaxtts_data.base.errors import OptionError
from jaxtts_data.files.disk import Disk
from jaxtts_data.files.gcs_objects import GcsObject
from jaxtts_data.files.local import StrPath
from jaxtts_data.files.location import Location
from jaxtts_data.files.object_store import ObjectStore

# pathlib turns "gs://" into "gs:/", so that is taken too.
_URL = re.compile(r"([a-z][a-z0-9+]+):/+(.*)", re.DOTALL)
_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]*")


def locate(path: StrPath) -> Location:
    url = _URL.fullmatch(os.fspath(path))
    if url is None:
        return Disk(Path(path).expanduser())
    if url[1] != "gs":
        raise OptionError(
            f"{url[1]}://{url[2]} cannot be used: gs:// is the only kind of URL that is. "
            "Mount it, or copy it to a disk."
        )
    bucket, *names = url[2].split("/")
    if not _BUCKET.fullmatch(bucket):
        raise OptionError(f"gs://{url[2]} names no valid bucket. Write gs://BUCKET/FOLDER.")
    return ObjectStore(GcsObject(bucket, "/".join(filter(None, names))))


def on_disk(path: StrPath, what: str) -> Path:
    """As `locate`, for something that must be on a disk. `what` names it, as in "The source"."""
    place = locate(path)
    if not isinstance(place, Disk):
        raise OptionError(
            f"{what} must be on a disk, and {place} is in an object store. "
            "Copy it with `gcloud storage cp -r`."
        )
    return place.path

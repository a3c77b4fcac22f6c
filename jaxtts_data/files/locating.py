"""From a path or a URL, as a user wrote it, to a `Location`."""

import os
import re
from pathlib import Path

from jaxtts_data.base.errors import OptionError
from jaxtts_data.files.disk import Disk
from jaxtts_data.files.gcs import Gcs
from jaxtts_data.files.local import StrPath
from jaxtts_data.files.location import Location
from jaxtts_data.files.object_store import ObjectStore
from jaxtts_data.files.objects import Object
from jaxtts_data.files.s3 import S3

# pathlib turns "gs://" into "gs:/", so that is taken too.
_URL = re.compile(r"([a-z][a-z0-9+]+):/+(.*)", re.DOTALL)
_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]*")
_SERVICES = {service.scheme: service for service in (Gcs, S3)}


def locate(path: StrPath) -> Location:
    url = _URL.fullmatch(os.fspath(path))
    if url is None:
        return Disk(Path(path).expanduser())
    scheme, rest = url.groups()
    if scheme not in _SERVICES:
        raise OptionError(
            f"{scheme}://{rest} cannot be used: the kinds of URL are gs://, s3:// and hf://. "
            "Mount it, or copy it to a disk."
        )
    bucket, *names = rest.split("/")
    if not _BUCKET.fullmatch(bucket):
        raise OptionError(
            f"{scheme}://{rest} names no valid bucket. Write {scheme}://BUCKET/FOLDER."
        )
    return ObjectStore(Object(_SERVICES[scheme], bucket, "/".join(filter(None, names))))


def on_disk(path: StrPath, what: str) -> Path:
    """As `locate`, for something that must be on a disk. `what` names it, as in "The source"."""
    place = locate(path)
    if not isinstance(place, Disk):
        raise OptionError(
            f"{what} must be on a disk, and {place} is in an object store. "
            "Copy it with `gcloud storage cp -r`."
        )
    return place.path

"""From a path or a URL, as a user wrote it, to a `Location`."""

import os
import re
from pathlib import Path

from jaxtts_data.base.errors import OptionError
from jaxtts_data.storage.disk import Disk, StrPath
from jaxtts_data.storage.gcs import Gcs
from jaxtts_data.storage.hub import Hub
from jaxtts_data.storage.location import Location
from jaxtts_data.storage.object_store import ObjectStore
from jaxtts_data.storage.objects import Object
from jaxtts_data.storage.s3 import S3

# pathlib turns "gs://" into "gs:/", so that is taken too.
_URL = re.compile(r"((?i:gs|s3|hf)|[a-z][a-z0-9+]+):/+(.*)", re.DOTALL)
_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]*")
# The Hub's own libraries take these two kinds of revision with their slashes.
_DATA_SET = re.compile(r"datasets/[\w.-]+/[\w.-]+(@(refs/(convert|pr)/)?[^/]+)?")
_SERVICES = {service.scheme: service for service in (Gcs, S3, Hub)}


def locate(path: StrPath) -> Location:
    url = _URL.fullmatch(os.fspath(path))
    if url is None:
        return Disk(Path(path).expanduser())
    scheme, rest = url[1].lower(), url[2]
    if scheme not in _SERVICES:
        raise OptionError(
            f"{scheme}://{rest} cannot be used: the kinds of URL are gs://, s3:// and hf://. "
            "Mount it, or copy it to a disk."
        )
    is_hub = scheme == Hub.scheme
    bucket = (_DATA_SET if is_hub else _BUCKET).match(rest)
    if not bucket or rest[bucket.end() :][:1] not in ("", "/"):
        kind, form = ("data set", "datasets/OWNER/NAME") if is_hub else ("bucket", "BUCKET")
        raise OptionError(
            f"{scheme}://{rest} names no valid {kind}. Write {scheme}://{form}/FOLDER."
        )
    names = [name for name in rest[bucket.end() :].split("/") if name]
    # Cloud Storage takes these for ordinary names. Other servers follow them in some requests only.
    if scheme != Gcs.scheme and {".", ".."}.intersection(names):
        raise OptionError(f"{scheme}://{rest} has . or .. for a folder. Write the URL without it.")
    return ObjectStore(Object(_SERVICES[scheme], bucket[0], "/".join(names)))

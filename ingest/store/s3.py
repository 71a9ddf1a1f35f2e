"""Evidence on S3-compatible storage, so that workers need no shared disk."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from storages.backends.s3 import S3Storage

IN_MEMORY_BYTES = 32 * 2**20  # a larger file is fetched to the spool folder


@contextmanager
def _failing_like_a_disk() -> Iterator[None]:
    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise OSError(errno.EIO, str(error).rstrip(".")) from error


class S3Store(S3Storage):  # type: ignore[misc]
    """An S3 bucket that raises OSError, as a folder does."""

    def __init__(self, **options: Any) -> None:
        super().__init__(
            max_memory_size=IN_MEMORY_BYTES,
            client_config=Config(connect_timeout=5, retries={"mode": "standard"}),
            transfer_config=TransferConfig(max_concurrency=4),
            **options,
        )

    @_failing_like_a_disk()
    def _open(self, name: str, mode: str = "rb") -> Any:
        return super()._open(name, mode).open()  # fetches it now

    _save = _failing_like_a_disk()(S3Storage._save)
    delete = _failing_like_a_disk()(S3Storage.delete)
    exists = _failing_like_a_disk()(S3Storage.exists)
    listdir = _failing_like_a_disk()(S3Storage.listdir)
    size = _failing_like_a_disk()(S3Storage.size)

from unittest.mock import patch

from ingest.log_index import building
from ingest.models import Attempt, Stream
from reliability.search.log_scope import LogQuery, Reader
from reliability.search.logs import Cursor, search_logs


def index_everything(cluster):
    with patch.object(building, "MIN_SEGMENTS", 1):
        while building.index_more(cluster.pk):
            pass


def found(cluster, text, limit=100, seconds=60, limited=False):
    """The file and the number of every line that a search finds, through all its pages."""
    reader, cursor, lines = Reader(Attempt.objects.all(), Stream.objects.all(), limited), Cursor(), []
    while True:
        page = search_logs(LogQuery(cluster, text), reader, cursor, limit, seconds)
        lines += [(hit.stream.path, hit.line) for hit in page.hits]
        if page.is_last:
            return lines
        cursor = Cursor.decode(page.cursor.encode())

from datetime import datetime

from ingest.collectors.kubernetes.collector import KubernetesCollector
from ingest.models import Upload
from tests.ingest.collectors.kubernetes import story
from tests.ingest.collectors.kubernetes.recording import Replay
from tests.ingest.collectors.wiring import Wire


def test_the_recorded_story_with_the_server_away_for_its_middle(cluster, tmp_path):
    wire, replay = Wire(cluster, tmp_path), Replay()

    for number, (now, replies) in enumerate(replay.rounds.items()):
        replay.replies = replies
        wire.now, wire.up = datetime.fromisoformat(now), number not in (1, 2)
        assert wire.run(KubernetesCollector(replay)).errors == []

    story.check_outcome()
    assert not Upload.objects.filter(files__result="skipped").exists()

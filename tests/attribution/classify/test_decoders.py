import pytest

from attribution.classify.decoders import LinkErrorKind, decode_nvlink4, decode_nvlink5

XID = "NVRM: Xid (PCI:0000:4c:00): "


def link_event(reason, severity="Fatal"):
    return f"NETIR_LINK_EVT  {severity}   XC0 i0 Link 08 (0x{reason << 20 | 0x505C6:08x} 0x00000000 0x00000000)"


@pytest.mark.parametrize(
    ("reason", "verdict"),
    [
        (4, LinkErrorKind.SIGNAL_INTEGRITY),
        (23, LinkErrorKind.FATAL),
        (37, LinkErrorKind.PEER),
        (22, LinkErrorKind.COMMANDED),
        (63, LinkErrorKind.FATAL),
    ],
)
def test_an_nvlink5_links_reason_is_read_from_the_first_word(reason, verdict):
    assert decode_nvlink5(link_event(reason))[:2] == (verdict, "8")


@pytest.mark.parametrize(
    ("word", "verdict"),
    [(1 << 21, LinkErrorKind.SIGNAL_INTEGRITY), (1 << 8, LinkErrorKind.FATAL), (1 << 20, LinkErrorKind.PEER)],
)
def test_xid_74_is_read_from_its_bits(word, verdict):
    assert decode_nvlink4(f"NVLink: fatal error detected on link 3(0x{word:x}, 0x0, 0x0)")[:2] == (verdict, "3")


@pytest.mark.parametrize(
    ("words", "sub_domain", "cause"),
    [
        (link_event(4), "hardware", "nvlink_signal_integrity"),
        (link_event(4, "Nonfatal"), "unattributed", "hang"),
    ],
)
def test_the_same_xid_number_means_what_its_words_say(job, words, sub_domain, cause):
    job.on("gpu-[1-2]").trains(until=48).times_out(at=59).syslog("gpu-2", f"{XID}149, {words}", at=48.5)

    assert (job.diagnose().sub_domain, job.diagnose().cause) == (sub_domain, cause)


def test_a_link_that_went_down_because_of_its_peer_gives_way_to_that_peer(job):
    job.on("gpu-[1-2]").trains(until=48).times_out(at=59)
    job.syslog("gpu-1", f"{XID}149, {link_event(37)}", at=48.5).syslog("gpu-2", xid=79, at=48.5)

    assert (job.diagnose().nodes, job.diagnose().suspect_nodes) == (("gpu-2",), ("gpu-2",))


def test_a_clean_up_stands_in_for_the_xid_whose_line_was_lost(job):
    job.on("gpu-[1-2]").trains(until=48).times_out(at=59)
    job.syslog("gpu-2", f"{XID}45, pid=71, name=python, Ch 00000008 caused by previous Xid 48", at=48.5)

    assert job.diagnose().evidence[0].symptom == "xid.48"


def test_an_xid_that_the_table_lacks_is_still_shown(job):
    job.on("gpu-[1-2]").trains(until=48).times_out(at=59).syslog("gpu-2", f"{XID}999, something new", at=48.5)

    assert "xid.999" in [item.symptom for item in job.diagnose().evidence]


@pytest.mark.parametrize(
    ("frame", "sub_domain"),
    [
        (" nfs_wait_on_request+0x30/0x50 [nfs]", "storage"),
        (" ? nfs_wait_on_request+0x30/0x50 [nfs]", "unattributed"),  # left on the stack by an earlier call
        (" os_acquire_rwlock_write+0x35/0x60 [nvidia]", "unattributed"),
    ],
)
def test_a_blocked_task_is_the_storages_only_if_its_stack_says_so(job, frame, sub_domain):
    job.on("gpu-[1-2]").trains(until=49).times_out(at=59)
    for line in ("INFO: task python:4242 blocked for more than 120 seconds.", "Call Trace:", frame):
        job.syslog("gpu-2", line, at=51)

    diagnosis = job.diagnose()

    assert (diagnosis.sub_domain, diagnosis.suspect_nodes) == (sub_domain, ())

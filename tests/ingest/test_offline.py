"""Many jobs beside one shared syslog."""

from tests.attribution.job import XID_TEXT, diagnose_files


def test_each_job_gets_the_faults_of_its_own_node_and_time():
    jobs = [(100 + index, f"gpu-{index % 5}", 1 + index // 5) for index in range(100)]
    rows = [f"{job}|FAILED|2026-03-{day:02}T10:00:00|2026-03-{day:02}T11:00:00|{node}\n" for job, node, day in jobs]
    xid = f"kernel: NVRM: Xid (PCI:0000:4c:00): 79, {XID_TEXT[79]}"
    struck = jobs[::7]
    files = {
        "sacct.txt": "JobID|State|Start|End|NodeList\n" + "".join(rows),
        "messages": "".join(f"Mar {day:2} 10:59:30 {node} {xid}\n" for _, node, day in struck),
    }

    blamed = {one.job: one.nodes for one in diagnose_files(files) if one.sub_domain == "hardware"}

    assert blamed == {str(job): (node,) for job, node, _ in struck}

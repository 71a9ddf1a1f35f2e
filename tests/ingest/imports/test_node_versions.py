import json
from datetime import UTC, datetime

import pytest

from ingest.clusters import set_timezone
from ingest.models import Cluster, GpuLocation, ServicePeriod, VersionPeriod, VersionSighting
from ingest.outbox.inline import run_due_tasks
from ingest.reimport import reread_history
from tests.ingest.node_files import gpu_report

DRIVER_LOADED = "kernel: NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  {}  Release Build\n"
KUBERNETES_NODE = {
    "metadata": {
        "name": "k8s-1",
        "labels": {
            "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3-SHARED",
            **{f"nvidia.com/cuda.driver.{part}": n for part, n in (("major", "535"), ("minor", "104"), ("rev", "05"))},
        },
    },
    "status": {"nodeInfo": {"kubeletVersion": "v1.31.0", "kernelVersion": "6.5.0-1020-aws"}},
}
EVERY_FORM = {
    "report-1/smi.txt": gpu_report(datetime(2026, 3, 1), "GPU-aa11")
    + "    Product Name : NVIDIA H100 80GB HBM3\n    VBIOS Version : 96.00.a5.00.01\n",
    "table-1/nvidia-smi.txt": "Sun Mar  1 00:00:00 2026\n+-----+\n"
    "| NVIDIA-SMI 550.54.15   Driver Version: 550.54.15   CUDA Version: 12.4 |\n"
    "|   0  NVIDIA A100-SXM4-80GB     On  |   00000000:07:00.0 Off |    0 |\n+-----+\n",
    "query-1/gpus.csv": "index, name, serial, pci.bus_id, driver_version, vbios_version\n"
    "0, NVIDIA B200, 1650001, 00000000:18:00.0, 580.65.06, 97.00.01\n"
    "1, NVIDIA B200, 1650002, 00000000:2A:00.0, 580.65.06, 97.00.02\n",
    "listed.txt": "list-1: GPU 0: Tesla V100-SXM2-32GB (UUID: GPU-cc33)\n",
    "dgx-1/diag.json": json.dumps(
        {
            "DCGM Diagnostic": {"test_categories": [{"tests": [{"name": "memory", "results": [{"status": "Pass"}]}]}]},
            "metadata": {"Driver Version Detected": "580.82.09"},
        }
    ),
    "metrics.prom": "# TYPE DCGM_FI_DEV_GPU_TEMP gauge\n"
    'DCGM_FI_DEV_GPU_TEMP{Hostname="prom-1",modelName="NVIDIA H200",DCGM_FI_DRIVER_VERSION="570.1"} 40 1772323200000\n'
    'node_uname_info{nodename="prom-1",release="6.8.0-51"} 1 1772323200000\n',
    "syslog": "2026-03-01T00:00:00Z boot-1 kernel: Linux version 6.8.0-52-generic (b@b) #53 SMP\n"
    + f"2026-03-01T00:00:09Z boot-1 {DRIVER_LOADED.format('575.57.08')}",
    "scontrol.txt": "NodeName=slurm-a1 Arch=x86_64 CoresPerSocket=8\n   Gres=gpu:h100:8\n"
    "   OS=Linux 5.15.0-91-generic #101-Ubuntu SMP\n   State=IDLE Weight=1\n   BootTime=2026-03-01T00:00:00\n",
    "kubectl.json": json.dumps({"items": [KUBERNETES_NODE]}),
    "versions.csv": "node,GPU model,Driver,kernel\nsheet-1,H100,560.35.03,=cmd()\n",
}
TOLD = {
    "report-1": {"driver": "570.86.15", "firmware": "96.00.A5.00.01", "gpu_model": "H100 80GB HBM3"},
    "table-1": {"driver": "550.54.15", "gpu_model": "A100 SXM4 80GB"},
    "query-1": {"driver": "580.65.06", "firmware": "97.00.01, 97.00.02", "gpu_model": "B200"},
    "list-1": {"gpu_model": "V100 SXM2 32GB"},
    "dgx-1": {"driver": "580.82.09"},
    "prom-1": {"driver": "570.1", "gpu_model": "H200", "kernel": "6.8.0-51"},
    "boot-1": {"driver": "575.57.08", "kernel": "6.8.0-52-generic"},
    "slurm-a1": {"kernel": "5.15.0-91-generic", "gpu_model": "H100"},
    "k8s-1": {"driver": "535.104.05", "kernel": "6.5.0-1020-aws", "gpu_model": "H100 80GB HBM3"},
    "sheet-1": {"driver": "560.35.03", "gpu_model": "H100"},
}


def march(day, hour=0):
    return datetime(2026, 3, day, hour, tzinfo=UTC)


def told():
    found = {}
    for node, kind, value in VersionPeriod.objects.values_list("node__name", "kind", "value"):
        found.setdefault(node, {})[kind] = value
    return found


def periods(cluster, kind):
    rows = cluster.version_periods.filter(kind=kind).order_by("last_seen")
    return list(rows.values_list("value", "start", "end", "previous"))


def test_every_form_tells_its_versions_and_tells_them_again_at_a_rebuild(cluster, send):
    upload = send(cluster, EVERY_FORM)

    assert told() == TOLD
    assert upload.files.get(path="versions.csv").warnings == ["line 2: '=cmd()' is no kernel, and was ignored."]
    assert set(GpuLocation.objects.values_list("serial", flat=True)) == {"", "1650001", "1650002"}
    assert list(ServicePeriod.objects.values_list("node__name", flat=True)) == ["slurm-a1"]

    VersionSighting.objects.all().delete()
    VersionPeriod.objects.all().delete()
    reread_history(cluster.pk, ["rebuild"])

    assert told() == TOLD


@pytest.mark.parametrize("order", [1, -1])
def test_an_upgrade_and_its_rollback_are_the_same_in_any_order(cluster, send, order):
    files = [
        {"gpu-01/a.txt": gpu_report(march(1), "GPU-aa11") + "    Product Name : NVIDIA H100 80GB HBM3\n"},
        {"syslog": f"2026-03-05T00:00:00Z gpu-01 {DRIVER_LOADED.format('580.65.06')}"},
        {"gpu-01/b.txt": gpu_report(march(7), "GPU-aa11", driver="580.65.06")},
        {"versions.csv": "node,as_of,driver,gpu_model\ngpu-01,2026-03-09,570.86.15,H100\n"},
        {"gpu-01/dmesg.txt": f"[    9.000001] {DRIVER_LOADED.format('535.54.03').removeprefix('kernel: ')}"},
    ]
    for one in files[::order]:
        send(cluster, one)

    assert periods(cluster, "driver") == [
        ("570.86.15", march(1), march(5), ""),
        ("580.65.06", march(5), march(9), "570.86.15"),
        ("570.86.15", march(9), None, "580.65.06"),
    ]
    assert periods(cluster, "gpu_model") == [("H100 80GB HBM3", None, None, "")]


def test_versions_follow_a_change_of_time_zone(cluster, send):
    send(cluster, {"gpu-01/a.txt": gpu_report(march(1, 12), "GPU-aa11")})

    set_timezone(Cluster.objects.get(), "Asia/Tokyo")
    run_due_tasks()

    assert periods(cluster, "driver") == [("570.86.15", march(1, 3), None, "")]

import pytest
from msgspec import structs

from ingest.readers.nodes.records import GpuRecord
from tests.ingest.readers.examples import EXPOSITION, NVIDIA_SMI, dcgmi_diag, range_query
from tests.ingest.readers.given import read

UUID, SERIAL, PCI = "GPU-5f1c2a90-1111-2222-3333-444455556666", "1650000000017", "0000:3b:00"
ENTITIES = [{"entity_group": "GPU", "entities": [{"entity_id": 3, "serial_num": SERIAL}]}]
SCRAPE = f'DCGM_FI_DEV_GPU_TEMP{{gpu="0",UUID="{UUID}",DCGM_FI_DEV_SERIAL="{SERIAL}"}} 40\n'


@pytest.mark.parametrize(
    ("text", "known"),
    [
        (NVIDIA_SMI, {"uuid": UUID, "serial": SERIAL, "pci": PCI}),
        (EXPOSITION, {"uuid": "GPU-5f1c2a90", "pci": PCI, "index": 0}),
        (SCRAPE + SCRAPE.replace("GPU_TEMP", "GPU_UTIL"), {"uuid": UUID, "serial": SERIAL, "index": 0}),
        (dcgmi_diag("memory", {"status": "Pass"}, entity_groups=ENTITIES), {"serial": SERIAL, "index": 3}),
        (f"[ 1843.500000] NVRM: GPU at PCI:0000:3b:00: {UUID}\n", {"uuid": UUID, "pci": PCI}),
    ],
    ids=["nvidia-smi", "dcgm-exporter", "a scrape with no time", "dcgmi", "dmesg"],
)
def test_each_source_names_the_gpu_once_and_spells_its_address_alike(text, known):
    (gpu,) = read(text, "gpu-02/evidence").gpus

    assert structs.replace(gpu, line=None) == GpuRecord(node="gpu-02", **known)


def test_blanked_identifiers_name_no_gpu():
    text = NVIDIA_SMI.replace(UUID, "GPU-00000000-0000-0000-0000-000000000000").replace(SERIAL, "N/A")

    assert read(text, "gpu-02.txt").gpus == ()


def test_a_disk_is_not_a_gpu():
    labels = {"__name__": "node_disk_info", "node": "gpu-02", "uuid": "5f1c2a90", "serial": SERIAL}

    assert read(range_query(labels, 1, 1)).gpus == ()

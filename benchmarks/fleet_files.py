"""The inventory, the topology, the GPUs, their versions and a year of outages of a simulated fleet."""

from datetime import UTC, datetime, timedelta
from random import Random
from uuid import UUID

NODES, BLOCK, FAULTS = 12_500, 18, 19_600  # 4.3 faults in 1,000 node-days
NOW = datetime.now(UTC)
RACKS = [range(first, min(first + BLOCK, NODES)) for first in range(0, NODES, BLOCK)]


def _host_list(rack):
    return f"n[{rack[0]:05}-{rack[-1]:05}]"


def fleet_files():
    random, outages = Random(1), ["node,start,end,reason"]
    for _ in range(FAULTS):
        start = NOW - timedelta(days=random.uniform(0, 365))
        end = start + timedelta(hours=random.lognormvariate(3, 1.5))
        outages.append(
            f"n{random.randrange(NODES):05},{start.isoformat()},{end.isoformat() if end < NOW else ''},Xid 79"
        )
    lists = list(map(_host_list, RACKS))
    return {
        "nodes.csv": "node,gpus,rack\n" + "".join(f"{nodes},8,r{n}\n" for n, nodes in enumerate(lists)),
        "topology.conf": "".join(f"BlockName=b{n} Nodes={nodes}\n" for n, nodes in enumerate(lists)),
        "outages.csv": "\n".join(outages),
    }


def gpu_files():
    """Every GPU, of which one in each rack was in another node before. Each rack's driver was upgraded twice."""
    files, versions = {}, ["node,as_of,driver,firmware,kernel,gpu_model"]
    for number, rack in enumerate(RACKS):
        files[f"gpus-r{number}.txt"] = "".join(_gpu_list(node, node, range(8), days_ago=1) for node in rack)
        files[f"earlier-gpus-r{number}.txt"] = _gpu_list(rack[0], rack[1], [0], days_ago=200)
        for days_ago, driver in ((400, "550.90.07"), (240 - number % 30, "565.57.01"), (70 - number % 30, "570.86.15")):
            others = f"97.00.82.00.1{number % 3},6.{number % 2}.0,NVIDIA GB200"
            versions.append(f"{_host_list(rack)},{NOW - timedelta(days_ago):%F},{driver},{others}")
    return files | {"versions.csv": "\n".join(versions)}


def _gpu_list(node, home, indexes, days_ago):
    """What nvidia-smi prints through pdsh on a node that holds these GPUs of the node `home`."""
    seen, lines = f"{NOW - timedelta(days_ago):%Y/%m/%d %T}", ["timestamp, index, serial, uuid, pci.bus_id"]
    for index in indexes:
        uuid = UUID(bytes=Random(8 * home + index).randbytes(16))
        lines.append(f"{seen}, {index}, 165{home:05}{index}, GPU-{uuid}, 00000000:{index + 1}B:00.0")
    return "".join(f"n{node:05}: {line}\n" for line in lines)

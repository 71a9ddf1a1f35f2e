"""One small file of each format."""

import json

SACCT = """\
JobID|JobIDRaw|JobName|User|Partition|State|ExitCode|Submit|Start|End|NodeList|AllocTRES|Timelimit
41|41|pretrain|alice|train|FAILED|1:0|2026-02-27T14:00:00|2026-02-27T14:05:00|2026-02-27T14:45:21|gpu-[01-02,07]|cpu=96,gres/gpu=24,node=3|1-00:00:00
41.batch|41.batch|batch|||FAILED|1:0|2026-02-27T14:05:00|2026-02-27T14:05:00|2026-02-27T14:45:21|gpu-01|cpu=32|
41.0|41.0|torchrun|||CANCELLED|0:15|2026-02-27T14:05:01|2026-02-27T14:05:01|2026-02-27T14:45:22|gpu-[01-02,07]|cpu=96|
"""

SACCT_FIXED = """\
JobID           JobName      User      State ExitCode        NodeList
------------ ---------- --------- ---------- -------- ---------------
41           two words      alice CANCELLED+      0:0     gpu-[01-02]
41.batch          batch            CANCELLED     0:15          gpu-01
42                sweep       bob OUT_OF_ME+    0:125 gpu-[01-02,04-+
"""

JOB_CSV = """\
job,state,name,user,start,end,nodes,gpus
4242,FAILED,café,alice,2026-02-27T14:05:00,2026-02-27T14:45:21,"gpu-[01-02,07]",24
4243,COMPLETED,eval,bob,2026-03-02T09:05:00,2026-03-02T19:45:21,gpu-[001-256],2048
"""

SCONTROL_JOB = """\
JobId=41 JobName=try State=2 again
   UserId=alice(2001) GroupId=alice(2001) MCS_label=N/A
   Priority=1 Nice=0 Account=llm QOS=normal
   JobState=FAILED Reason=NonZeroExitCode Dependency=(null)
   Requeue=1 Restarts=0 BatchFlag=1 Reboot=0 ExitCode=143:0
   RunTime=00:40:21 TimeLimit=1-00:00:00 TimeMin=N/A
   SubmitTime=2026-02-27T14:00:00 EligibleTime=2026-02-27T14:00:00
   StartTime=2026-02-27T14:05:00 EndTime=2026-02-27T14:45:21 Deadline=N/A
   Partition=train AllocNode:Sid=login:7
   ReqNodeList=(null) ExcNodeList=gpu-09
   NodeList=gpu-[01-02,07]
   NumNodes=3 NumCPUs=96 NumTasks=3
   TRES=cpu=96,node=3,gres/gpu=24
   WorkDir=/home/alice
   StdErr=/home/alice/logs/train.err
   StdOut=/home/alice/logs/train.out
"""

SLURM_JOB = {
    "job_id": 41,
    "name": "pretrain",
    "user": "alice",
    "nodes": "gpu-[01-02]",
    "state": {"current": "FAILED"},
    "exit_code": {"status": "SUCCESS", "return_code": 0},
    "time": {"submission": 1772200800, "start": 1772201100, "end": 1772203521, "limit": 60},
    "tres": {"allocated": [{"type": "gres", "name": "gpu", "count": 16}]},
    "steps": [{"step": {"id": {"job_id": 41, "step_id": "batch"}}, "state": "FAILED"}],
}

XID = "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."
SYSLOG = f"Feb 27 14:45:01 gpu-02 systemd[1]: Started session 4.\nFeb 27 14:45:20 gpu-02 kernel: {XID}\n"
JOB_OUTPUT = "step 1 loss 2.3\nTraceback (most recent call last):\n  File \"t.py\", line 1\n    x\nKeyError: 'ids'\n"

EXPOSITION = """\
# TYPE DCGM_FI_DEV_XID_ERRORS gauge
DCGM_FI_DEV_XID_ERRORS{gpu="0",UUID="GPU-5f1c2a90",pci_bus_id="00000000:3B:00.0",Hostname="gpu-02"} 0 1772203460000
DCGM_FI_DEV_XID_ERRORS{gpu="0",UUID="GPU-5f1c2a90",pci_bus_id="00000000:3B:00.0",Hostname="gpu-02"} 79 1772203520000
"""

METRIC_CSV = """\
time,node,gpu,metric,value
2026-02-27T14:44:20,gpu-02,0,DCGM_FI_DEV_XID_ERRORS,0
2026-02-27T14:45:20,gpu-02,0,DCGM_FI_DEV_XID_ERRORS,79
"""


def range_query(labels, *values):
    samples = [[1772203460 + 60 * minute, str(value)] for minute, value in enumerate(values)]
    result = [{"metric": labels, "values": samples}]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


def dcgmi_diag(name, result, root="DCGM Diagnostic", **beside):
    tests = [{"name": name, "results": [result]}]
    return json.dumps({root: {"test_categories": [{"category": "Hardware", "tests": tests}]}, **beside}, indent=1)


NCCL_TESTS = """\
# nThread 1 nGpus 1 minBytes 8 maxBytes 1073741824 step: 2(factor) warmup iters: 5 iters: 20 validation: 1
#  Rank  0 Group  0 Pid    501 on gpu-01 device  0 [0000:18:00] NVIDIA H100
#  Rank  1 Group  0 Pid    502 on gpu-01 device  1 [0000:2a:00] NVIDIA H100
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
           8             2     float     sum      -1    20.10    0.00    0.00      0    20.00    0.00    0.00      0
  1073741824     268435456     float     sum      -1   3000.0  357.91  357.91      0   2990.0  359.11  359.11      0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 179.2
"""

CLUSTER_UUID = "9a1b2c3d-0000-4000-8000-00000000beef"
FABRIC = f"""\
    Fabric
        State                             : Completed
        Status                            : Success
        CliqueId                          : 7
        ClusterUUID                       : {CLUSTER_UUID}
        Health
            Summary                       : Healthy
"""
NVIDIA_SMI = f"""\
==============NVSMI LOG==============

Timestamp                                 : Fri Feb 27 14:50:00 2026
Attached GPUs                             : 1
GPU 00000000:3B:00.0
    Serial Number                         : 1650000000017
    GPU UUID                              : GPU-5f1c2a90-1111-2222-3333-444455556666
    GPU Recovery Action                   : None
    ECC Errors
        Volatile
            DRAM Uncorrectable            : 0
        Aggregate
            DRAM Uncorrectable            : 4
    Remapped Rows
        Pending                           : No
        Remapping Failure Occurred        : No
{FABRIC}"""

TOPOLOGY_CONF = """\
# two leaves under one spine
SwitchName=leaf1 Nodes=gpu-[01-02]
SwitchName=leaf2 Nodes=gpu-[03-04] LinkSpeed=400
SwitchName=spine Switches=leaf[1-2]
"""

TOPOLOGY_YAML = """\
- topology: racks
  cluster_default: true
  block:
    block_sizes: [2]
    blocks:
      - block: "010"
        nodes: gpu-[01-02]
- topology: fabric
  tree:
    switches:
      - switch: spine
        children: leaf1
      - switch: leaf1
        nodes: gpu-[01-03]
"""

OUTAGE_CSV = """\
node,start,end,reason,planned
gpu-01,2026-02-27T14:45:21Z,2026-02-28T09:00:00Z,Xid 79,
gpu-02,2026-03-02T08:00:00Z,,Firmware,yes
"""

INVENTORY_CSV = """\
node,gpus,rack,in_service_from,in_service_to
gpu-[01-02],8,12,2026-01-15T00:00:00Z,
gpu-03,4,r2,2026-01-15T00:00:00Z,2026-06-30T00:00:00Z
"""

EVENTS = """\
Cluster|NodeName|TimeStart|TimeEnd|State|Reason|User
alpha||2026-01-15T00:00:00|Unknown||Cluster Registered TRES|
alpha|gpu-01|2026-02-27T14:45:21|2026-02-28T09:00:00|DOWN*|Not responding|slurm(64030)
alpha|gpu-02|2026-03-02T08:00:00|Unknown|DRAIN|NHC: mount|disk|root(0)
"""

EVENTS_FIXED = """\
   Cluster NodeName             TimeStart             TimeEnd  State         Reason       User
---------- ---------- ------------------- ------------------- ------ -------------- ----------
     alpha            2026-01-15T00:00:00             Unknown        Cluster Regis+
     alpha gpu-01     2026-02-27T14:45:21 2026-02-28T09:00:00  DOWN* Not responding slurm(640+
     alpha gpu-02     2026-03-02T08:00:00             Unknown  DRAIN NHC: mount is+    root(0)
     alpha gpu-rack1+ 2026-03-02T08:00:00             Unknown  DRAIN            fan    root(0)
"""

SINFO_REASONS = """\
Mon Mar 02 09:00:00 2026
REASON               USER         TIMESTAMP           STATE  NODELIST
Not responding       slurm(64030) 2026-02-27T14:45:21 down*  gpu-[01,03]
NHC: the mount is go root(0)      2026-03-02T08:00:00 drng   gpu-02
"""

SCONTROL_NODE = """\
NodeName=gpu-02 Arch=x86_64 CoresPerSocket=8
   Gres=gpu:h100:8(S:0-1)
   NodeAddr=10.0.0.2 NodeHostName=gpu-02 Version=24.05.7
   State=IDLE+DRAIN ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A
   CfgTRES=cpu=16,mem=128G,gres/gpu=8
   Reason=saw State=bad [ticket 7] [root@2026-03-02T08:00:00]
"""

SLURM_NODE = {
    "name": "gpu-02",
    "address": "10.0.0.2",
    "gres": "gpu:h100:8(S:0-1)",
    "state": ["IDLE", "DRAIN"],
    "reason": "saw State=bad [ticket 7]",
    "reason_set_by_user": "root",
    "reason_changed_at": {"set": True, "infinite": False, "number": 1772438400},
}

RESERVATIONS = """\
ReservationName=March upgrade StartTime=2026-03-02T08:00:00 EndTime=2026-03-02T18:00:00 Duration=10:00:00
   Nodes=gpu-[01-02] NodeCnt=2 CoreCnt=32 Features=(null) PartitionName=(null) Flags=MAINT,SPEC_NODES
   Users=root Groups=(null) Accounts=(null) State=INACTIVE

ReservationName=course StartTime=2026-03-03T08:00:00 EndTime=2026-03-03T18:00:00 Duration=10:00:00
   Nodes=gpu-03 NodeCnt=1 CoreCnt=16 Features=(null) PartitionName=(null) Flags=
   Users=bob Groups=(null) Accounts=(null) State=INACTIVE
"""

CONTROLLER_LOG = """\
[2026-02-27T14:45:21.000] error: Nodes gpu-[01,03] not responding, setting DOWN
[2026-02-27T14:50:00.000] Node gpu-01 now responding
[2026-02-27T15:00:00.000] update_node: node gpu-01 state set to IDLE
[2026-03-02T08:00:00.000] update_node: node gpu-02 reason set to: fan
[2026-03-02T08:00:00.000] update_node: node gpu-02 state set to DRAINED
"""

DOCKER_LOG = '{"log": "KeyError: \'ids\'\\n", "stream": "stderr", "time": "2026-02-27T14:45:20.5Z"}\n'
CRI_LOG = "2026-02-27T14:45:20.5Z stderr P KeyError: \n2026-02-27T14:45:20.6Z stderr F 'ids'\n"

DCGMI_TABLE = """\
+---------------------------+------------------------------------------------+
| Diagnostic                | Result                                         |
+-----  Hardware  ----------+------------------------------------------------+
| GPU Memory                | Fail - GPU: 3                                  |
| Warning                   | GPU 3 has a double-bit error.                  |
+---------------------------+------------------------------------------------+
"""

COMPARISONS = """\
firstfault-computation node=gpu-01 gpu=GPU-0a results=00000000000000aa setup=NVIDIA H100, PyTorch 2.13.0
firstfault-computation node=gpu-01 gpu=GPU-0b results=00000000000000aa setup=NVIDIA H100, PyTorch 2.13.0
firstfault-computation node=gpu-02 gpu=GPU-0c results=00000000000000bb setup=NVIDIA H100, PyTorch 2.13.0
firstfault-pair nodes=gpu-01,gpu-02 result=failed The test hung.
firstfault-pair nodes=gpu-01,gpu-03 result=passed
"""

ASSOCIATIONS = """\
Cluster|Account|User|Partition|Share|GrpTRES|MaxWall|QOS|Def QOS
alpha|root|||1|||normal|
alpha|speech|||1|||normal|
alpha|speech|ann|train|1|||normal|
alpha|speech|ann|batch|1|||normal|
alpha|vision|bob||1|||normal|
beta|vision|ann||1|||normal|
"""

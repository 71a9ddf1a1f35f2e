"""Programs that print what dcgmi, nccl-tests and Slurm's commands print."""

from tests.ingest.readers.examples import dcgmi_diag
from tests.reliability.fleet.slowness import all_reduce


def diag(status, text="", error_id=0, category=0, severity=0):
    warning = {"warning": text, "error_id": error_id, "error_category": category, "error_severity": severity}
    result = {"entity_group": "GPU", "entity_id": 1, "status": status, **({"warnings": [warning]} if text else {})}
    return dcgmi_diag("memory", result)


PASSES = diag("Pass")
BAD_MEMORY = diag("Fail", "GPU 1 had 2 double-bit errors.", 4, 10, 2)
WRONG_SETTING = diag("Fail", "Persistence mode for GPU 1 is disabled.", 29, 8, 5)


def nccl(nodes, busbw=400):
    return all_reduce(nodes, busbw, gpus=2)


def computed(node, *results, setup="NVIDIA H100"):
    """A line for each GPU. A result is a letter, or several if the GPU's rounds differed."""
    digests = (",".join(letter * 16 for letter in result) for result in results)
    return "".join(
        f"firstfault-computation node={node} gpu=GPU-{index} results={digest} setup={setup}\n"
        for index, digest in enumerate(digests)
    )


class StandIns:
    def __init__(self, folder):
        self.folder = folder

    def script(self, program, text):
        (self.folder / program).write_text(
            f"#!/bin/bash\nPATH={self.folder}:/usr/bin:/bin\nhere={self.folder}\n{text}\n"
        )
        (self.folder / program).chmod(0o755)

    def prints(self, program, output, status=0):
        """`output` is a text, or a text for each node."""
        for node, text in (output if isinstance(output, dict) else {"gpu-01": output}).items():
            (self.folder / f"{program}.{node}").write_text(text)
        self.script(program, f'echo "$*" >> $0.calls\ncat $0.$SLURMD_NODENAME\nexit {status}')

    def calls(self, program):
        path = self.folder / f"{program}.calls"
        return path.read_text().splitlines() if path.exists() else []

    def slurm(self, states, busy=""):
        """srun starts its command once for each node, and cannot get the node `busy`."""
        (self.folder / "nodes").write_text(
            "".join(f"{node}|{state}|gpu:h100:2(S:0-1)\n" for node, state in states.items())
        )
        (self.folder / "drained").touch()
        self.script("sinfo", 'case "$*" in *DRAIN*) cat $here/drained;; *) cat $here/nodes;; esac')
        self.script(
            "scontrol",
            """case $3 in
            State=DRAIN) echo "${2#*=}|$(date +%s)|${4#*=}" >> $here/drained; cat $here/meanwhile >> $here/drained;;
            State=UNDRAIN) sed -i "/^${2#*=}|/d" $here/drained;;
            esac; true""",
        )
        self.script(
            "srun",
            f"""echo "$* ${{FIRSTFAULT_TOKEN:-}}" >> $0.calls; nodes=$SLURM_JOB_NODELIST
            while [[ $1 == -* ]]; do [[ $1 == --nodelist=* ]] && nodes=${{1#*=}}; shift; done
            [ "$nodes" = "{busy}" ] && echo 'srun: error: Unable to allocate resources' >&2 && exit 1
            [[ $1 == *_perf ]] && SLURMD_NODENAME=$nodes exec "$@"
            for node in ${{nodes//,/ }}; do SLURMD_NODENAME=$node "$@"; done""",
        )

    def drained(self):
        return [line.partition("|")[0] for line in (self.folder / "drained").read_text().splitlines()]

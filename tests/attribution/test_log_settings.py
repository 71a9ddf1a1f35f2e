import pytest

from attribution.log_settings import SettingsReader


def settings_in(text):
    reader = SettingsReader()
    return {one.name: one.value for line in text.splitlines() for one in reader.read(line)[0]}


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (" 0:   micro_batch_size ........................ 2", {"micro_batch_size": "2"}),
        ("gpu-1: torch version .......... 2.8.0+cu129", {"PyTorch version": "2.8.0+cu129"}),
        ("gpu-1:70:70 [0] NCCL INFO NCCL version 2.27.5+cuda12.9", {"NCCL version": "2.27.5+cuda12.9"}),
        ("gpu-1:70:70 [0] NCCL INFO cudaDriverVersion 12090", {"CUDA driver version": "12090"}),
        ("gpu-1:70:81 [3] NCCL INFO NCCL_IB_TIMEOUT set by environment to 22.", {"NCCL_IB_TIMEOUT": "22"}),
        ("| Driver Version: 570.86.15   CUDA Version: 12.8 |", {"Driver version": "570.86.15", "CUDA version": "12.8"}),
        ("PyTorch: 2.8.0\ntransformers==4.55.1", {"PyTorch version": "2.8.0", "transformers version": "4.55.1"}),
        ("[2026-03-02 10:00:01,5] [INFO] [config.py:9:print]   zero_enabled ...... True", {"zero_enabled": "True"}),
        (
            '[INFO|utils.py:7] 2026-03-02 10:00:01,5 >> Model config LlamaConfig {\n  "vocab_size": 512\n}',
            {"LlamaConfig.vocab_size": "512"},
        ),
        (
            'json = {\n  "fp16": {\n    "enabled": false\n  },\n  "bf16": {\n    "enabled": true\n  },\n  "n": 9\n}',
            {"fp16.enabled": "false", "bf16.enabled": "true", "n": "9"},
        ),
        ("learning_rate=5e-05,\nreport_to=['none', 'x'],", {"learning_rate": "5e-05", "report_to": "['none', 'x']"}),
        ("2026-03-02 10:00:01,5 - root - INFO -   Num examples = 1,024", {"Num examples": "1,024"}),
        ("Namespace(data='/d/a b', sizes=[1, 2], seed=7)", {"data": "/d/a b", "sizes": "[1, 2]", "seed": "7"}),
        ("config: {'warmup': 10, 'optimizer': 'adam'}", {"warmup": "10", "optimizer": "adam"}),
        ("+ export OMP_NUM_THREADS=8\nSEED=1 SHUFFLE=no", {"OMP_NUM_THREADS": "8", "SEED": "1", "SHUFFLE": "no"}),
        ("+ torchrun train.py --lr 3e-4 --bf16 --tp=4", {"--lr": "3e-4", "--bf16": "given", "--tp": "4"}),
        ("  weight_decay: 0.1\nBatch size: 32", {"weight_decay": "0.1", "Batch size": "32"}),
        ("  wandb_api_key ........ 0a1b2c3d4e5f60718293", {"wandb_api_key": "[masked]"}),
    ],
)
def test_settings_are_read_in_each_layout(text, settings):
    assert settings_in(text) == settings


@pytest.mark.parametrize(
    "line",
    [
        "KeyError: 3",
        "Segmentation fault: 11",
        "[rank0]: Watchdog caught collective operation timeout: WorkNCCL(SeqNum=77, OpType=ALLREDUCE)",
        "DistBackendError: NCCL error: remote process exited, NCCL version 2.27.5",
        "`x` is deprecated and will be removed in version 5.0",
        "{'loss': 2.1, 'learning_rate': 0.001}",
        "Loading the data ... done",
        "SLURM_JOB_ID=4242 MASTER_ADDR=gpu-01 LOCAL_RANK=3",
    ],
)
def test_errors_measurements_and_what_always_differs_are_no_settings(line):
    assert settings_in(line) == {}

"""Small files about nodes."""


def sinfo(at, state, nodes="gpu-01", reason="none", since="Unknown"):
    header = "NODELIST|STATE|TIMESTAMP|REASON"
    return f"{at:%a %b %d %H:%M:%S %Y}\n{header}\n{nodes}|{state}|{since}|{reason}\n"


def gpu_report(at, uuid, serial="N/A", pci="18", driver="570.86.15"):
    return f"""==============NVSMI LOG==============

Timestamp                                 : {at:%a %b %d %H:%M:%S %Y}
Driver Version                            : {driver}
Attached GPUs                             : 1
GPU 00000000:{pci}:00.0
    Serial Number                         : {serial}
    GPU UUID                              : {uuid}
    ECC Errors
        Volatile
            DRAM Uncorrectable            : 0
"""

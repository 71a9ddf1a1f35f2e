"""The limits on the size of one input file. docs/input.md lists those that users meet most."""

MIB = 1 << 20

MAX_NESTING = 6  # layers of archive and compression; a .tar.gz is two
MAX_MEMBERS = 100_000
BASE_UNPACKED_BYTES = 128 * MIB  # unpacked bytes allowed whatever the ratio
MAX_RATIO = 500  # further unpacked bytes for each packed one

MAX_JSON_BYTES = 256 * MIB
MAX_JSON_DEPTH = 64
MAX_REPORT_BYTES = 32 * MIB  # health checks, which are read whole
MAX_WORKBOOK_BYTES = 512 * MIB  # unpacked
MAX_YAML_BYTES = 2 * MIB
MAX_RECORD_CHARACTERS = 4 * MIB  # one line of a table or a report

BASE_HOST_NAMES = 1_000_000  # names that one file's host lists may expand to
HOSTS_PER_LIST = 1_000  # further names for each list
MAX_ARRAY_RANGE = 1_000  # waiting tasks in one range of a job array; a longer range is left out with a warning
MAX_NODE_RECORDS = 1_000_000  # nodes named by the rows of node states or of an inventory
MAX_SAMPLES = 5_000_000  # counted before they are parsed, so a table's empty cell counts too
MAX_SERIES = 250_000
MAX_WARNINGS = 20  # further ones are only counted

MAX_PICKLE_BYTES = 32 * MIB
MAX_PICKLE_CONTAINERS = 4_000_000
MAX_DUMP_ENTRIES = 250_000
MAX_DUMP_TENSORS = 2_000_000  # counted again wherever a pickle's memo repeats them
MAX_DUMP_GROUPS = 10_000
MAX_DUMP_MEMBERS = 2_000_000  # of all its groups together
MAX_OPERATIONS_PER_RANK = 4_000  # the newest are kept

"""What the abbreviations of time zones mean."""

from datetime import datetime, timedelta, tzinfo

# Hours ahead of UTC. Where an abbreviation names several zones, the likeliest comes first.
# A test holds this to tzdata. Cuba's CST and CDT are left out, lest they make North America's ambiguous.
_HOURS: dict[str, tuple[float, ...]] = {
    "HST": (-10,), "AKST": (-9,), "AKDT": (-8,), "PST": (-8, 8), "PDT": (-7,), "MST": (-7,), "MDT": (-6,),
    "CST": (-6, 8), "CDT": (-5,), "EST": (-5,), "EDT": (-4,), "AST": (-4,), "ADT": (-3,), "NST": (-3.5,),
    "NDT": (-2.5,), "WET": (0,), "WEST": (1,), "BST": (1,), "CET": (1,), "CEST": (2,), "EET": (2,), "EEST": (3,),
    "WAT": (1,), "SAST": (2,), "MSK": (3,), "IDT": (3,), "PKT": (5,), "IST": (5.5, 2, 1), "WIB": (7,), "HKT": (8,),
    "SGT": (8,), "AWST": (8,), "JST": (9,), "KST": (9,), "ACST": (9.5,), "ACDT": (10.5,), "AEST": (10,),
    "AEDT": (11,), "NZST": (12,), "NZDT": (13,), "SST": (-11, 8), "HDT": (-9,), "MET": (1,), "MEST": (2,),
    "CAT": (2,), "EAT": (3,), "WITA": (8,), "WIT": (9,),
}  # fmt: skip
OFFSETS = {name: tuple(int(one * 3600) for one in hours) for name, hours in _HOURS.items()}


def offsets_named(abbreviation: str, wall: datetime, zone: tzinfo) -> tuple[int, ...]:
    """The seconds ahead of UTC that it may stand for. Where the cluster's own zone goes by that name, it is that."""
    for fold in (0, 1):
        if (local := wall.replace(tzinfo=zone, fold=fold)).tzname() == abbreviation:
            return (int((local.utcoffset() or timedelta()).total_seconds()),)
    return OFFSETS.get(abbreviation, ())

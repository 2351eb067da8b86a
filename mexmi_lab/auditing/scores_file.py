"""`--scores`: the candidates, most exposed first. It is for the owner alone."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from attacker_client.audit.attacks import MembershipScores
from attacker_client.audit.signals import Scores
from mexmi_lab.auditing.candidates import Candidates
from mexmi_lab.auditing.scoring import exposed
from mexmi_lab.preparation.records import FILE, ROW
from shared.datasets.pool import Pool
from shared.files import as_text, replacing


def write_scores(
    path: Path,
    candidates: Candidates,
    records: pa.Table | None,
    best: Scores,
    by_target: Mapping[str, dict[str, MembershipScores]],
    seed: int,
) -> None:
    audit_set, is_member = candidates.audit_set, candidates.is_member
    columns = {
        "id": Pool.of(audit_set.task, audit_set.inputs).ids(np.arange(len(audit_set))),
        "class": audit_set.labels,
        "is_member": is_member,
        "is_exposed": exposed(best, is_member, seed) & is_member,
        "score": best,
    }
    if records is not None:
        columns |= {"file": [*map(as_text, records[FILE].to_pylist())], "row": records[ROW]}
    for kind, attacks in by_target.items():
        columns |= {f"{kind} {name}": attack.scores for name, attack in attacks.items()}
    table = pa.table(columns).take(np.argsort(-best, kind="stable"))
    with replacing(path) as scratch:
        pyarrow.csv.write_csv(table.append_column("rank", [np.arange(1, len(best) + 1)]), scratch)

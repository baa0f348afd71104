"""A deterministic simulator that drives the production `Peer` under churn.

Each layer imports only those before it: `clock`, `workload` and `trace`; `invariants`; `cluster`;
`scenarios`; `report` and `soak`. `timeline` and `plot` stand alone, and draw real runs too.
"""

"""The ledger: a record on disk for every call that must not be lost or run twice."""
